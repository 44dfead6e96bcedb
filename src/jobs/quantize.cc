#include "io/hub.h"
#include "jobs/dry_run.h"
#include "jobs/layout_choice.h"
#include "jobs/quantize_report.h"
#include "pipeline/follower.h"
#include "pipeline/kept_tensors.h"
#include "pipeline/layer_loop.h"
#include "pipeline/quantizer.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

void calibrate(const PlannedOutput& planned, LayerLoop& loop, Follower* follower, Quantizer& quantizer,
               const ProgressSink& progress) {
  const auto before = [&](const Step& step) {
    quantizer.start(step.parts);
    if (follower != nullptr) follower->start(step);
  };
  const auto after = [&](const Step& step) { quantizer.finish(step.parts, follower); };
  loop.run({&quantizer.observer(), &quantizer.weights(), before, after}, progress, "quantizing");
  const Site& head = planned.source->inventory.sites.back();
  if (head.role != Role::kHead || planned.plan.treatment_of(head) == nullptr) return;
  loop.finish();
  for (size_t batch = 0; batch < loop.batches().size(); ++batch) {
    quantizer.observer().see_input(head, loop.final_states(batch));
  }
  quantizer.finish({.sites = {head}}, nullptr);
}

}  // namespace

Report quantize(const QuantizeOptions& options) {
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  QuantizeRequest request(options);
  check_layout(request);
  if (options.dry_run) return dry_run(options, request, resources);

  check_output(options.output, options.model);
  if (request.text && is_file(request.text->file)) Staging::protect(request.text->file, options.output);
  Staging staging(options.output, options.overwrite);
  const Path folder = locate_model({options.model, options.revision, progress});
  Staging::protect(folder, options.output);
  if (!Tokenizer::exists_in(folder)) request.do_without_tokenizer();
  const auto open = [&](const Opening& opening) { return open_checkpoint(folder, opening); };
  std::optional<Mix> mix;
  if (!request.recipe.choices.empty()) {
    mix = Mixer(request, plan_output(request, open), resources).measure(staging, progress);
    request = mix->request;
  }
  const PlannedOutput planned = plan_output(request, open);
  const Checkpoint& source = *planned.source;

  QuantizeOutcome outcome{
      .output = options.output, .planned = planned, .warnings = planned.warnings, .mix = mix ? &*mix : nullptr};
  std::vector<Batch> batches;
  if (request.text && request.runs(source.model)) {
    outcome.calibration = read_windows(*request.text, source.model, source.folder, outcome.warnings);
    batches = make_batches(outcome.calibration->windows);
  }
  const int64_t working =
      quantizing_memory(source, planned.layout, planned.plan, workload_of(batches), resources.compute);
  const int64_t spare = resources.store_memory(working, source.inventory);
  LayerLoop loop(source, batches, resources.compute, {spare, staging.folder()});
  std::optional<Follower> follower;
  if (planned.plan.solves()) {
    follower.emplace(source, planned.plan, loop, resources.compute,
                     StoreLimits{spare - loop.memory(), staging.folder()});
  }
  OutputWriter writer(planned, staging, options.output,
                      loop.spilled_bytes() + (follower ? follower->spilled_bytes() : 0));
  if (mix) writer.add_file(mix->recipe_file(planned));
  Quantizer quantizer(planned.plan, source.subject(), writer.sink());
  copy_kept_tensors(planned.plan, *source.weights, quantizer.own_tensors(), writer.sink(), progress);
  if (outcome.calibration) {
    calibrate(planned, loop, follower ? &*follower : nullptr, quantizer, progress);
  } else {
    quantizer.start(source.inventory);
    quantizer.finish(source.inventory, nullptr, progress);
  }
  outcome.fallbacks = quantizer.fallbacks();
  outcome.errors = quantizer.errors();
  outcome.expert_tokens = quantizer.expert_tokens();
  outcome.side_files = writer.side_files();
  Report report = report_on(outcome);
  for (ConfigFile& file : report_files(options, outcome, report)) writer.add_file(std::move(file));
  writer.commit();
  return report;
}

}  // namespace tare
