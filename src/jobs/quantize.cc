#include "base/ranks.h"
#include "hub/hub.h"
#include "jobs/dry_run.h"
#include "jobs/options/resume_identity.h"
#include "jobs/quantize_report.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/resources.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/quantize/calibrated_run.h"
#include "pipeline/quantize/kept_tensors.h"
#include "pipeline/quantize/quantizer.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

// Ranks record them out of turn.
std::vector<LayerError> in_models_order(std::vector<LayerError> errors, const Inventory& inventory) {
  std::unordered_map<std::string, size_t> places;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) places.emplace(linear.module, places.size());
  }
  std::ranges::sort(errors, {}, [&](const LayerError& error) { return places[error.first]; });
  return errors;
}

Report write_output(const QuantizeOptions& options, QuantizeRequest request, const Resources& resources,
                    Staging& staging, Resume& resume) {
  Heartbeat pulse(options.common.progress);
  const ProgressSink progress = pulse.sink();
  const Path folder = locate_source({options.model, options.revision, progress}, staging, resume);
  const Field config = read_config(folder);
  request.require_runnable(config);
  if (!Tokenizer::exists_in(folder)) request.do_without_tokenizer(folder);
  if (began_with_first_defaults(options, request.recipe, folder, resume)) request.adopt_first_defaults(config);
  const auto open = [&](const Opening& opening) { return open_checkpoint(folder, opening); };
  std::optional<Mix> mix;
  if (!request.recipe.choices.empty()) {
    const Mixer mixer(request, plan_output(request, open), resources);
    require_same_job(options, request.recipe, folder, resume);
    mix = mixer.measure(staging, resume, progress);
    request = mix->request;
  }
  const PlannedOutput planned =
      request.recipe.is_first_release ? plan_as_begun(request, open, resume) : plan_output(request, open);
  const Checkpoint& source = *planned.source;

  QuantizeOutcome outcome{
      .output = options.output, .planned = planned, .warnings = planned.warnings, .mix = mix ? &*mix : nullptr};
  std::vector<Batch> batches;
  if (request.text && request.runs(source.model)) {
    outcome.calibration = read_calibration(request, source, planned.plan, outcome.warnings, [&](int64_t calibrated) {
      return affordable_tokens(source, planned.plan, calibrated, resources.compute);
    });
    batches = world().share_of(make_batches(outcome.calibration->all.windows));
  }
  const int64_t spare = resources.store_memory(
      quantizing_memory(source, planned.layout, planned.plan, workload_of(batches), resources.compute),
      source.inventory);
  if (!mix) require_same_job(options, request.recipe, folder, resume);
  require_same_calibration(outcome.calibration ? &outcome.calibration->all : nullptr, resources.compute, resume);
  auto calibration = std::make_unique<CalibratedRun>(source, planned.plan, std::move(batches), resources.compute,
                                                     StoreLimits{spare, staging.scratch()}, pulse);
  OutputWriter writer(planned, staging, resume, calibration->disk_bytes(resume));
  outcome.warnings.insert(outcome.warnings.end(), resume.warnings().begin(), resume.warnings().end());
  resources.announce(outcome.warnings);
  outcome.resumed_layers = resume.layers();
  if (mix) writer.add_file(mix->recipe_file(planned));
  const ResultSink sink = [&pulse, write = writer.sink()](const LayerResult& result) {
    write(result);
    pulse.beat();
  };
  auto quantizer = std::make_unique<Quantizer>(planned.plan, source.subject(), sink);
  copy_kept_tensors(planned.plan, *source.weights, quantizer->own_tensors(), sink, resume, progress);
  if (outcome.calibration) {
    calibration->run(*quantizer, resume, progress);
  } else {
    quantizer->round_without_data(source.inventory, resume, progress);
  }
  resume.settle(quantizer->take_record());
  // Their memory is needed to measure the output.
  quantizer.reset();
  calibration.reset();
  writer.complete();
  if (outcome.calibration && outcome.calibration->held_out && world().leads()) {
    outcome.kl = measure_output(
        {planned, staging, *outcome.calibration->held_out, engine_to_follow(planned.claims, request.targets)},
        resources, progress, outcome.warnings);
  }
  outcome.fallbacks = resume.record().fallbacks;
  outcome.errors = in_models_order(resume.record().errors, source.inventory);
  outcome.expert_tokens = resume.record().expert_tokens;
  outcome.side_files = writer.side_files();
  Report report = report_on(outcome);
  for (ConfigFile& file : report_files(options, outcome, report)) writer.add_file(std::move(file));
  writer.commit();
  return report;
}

}  // namespace

Report quantize(const QuantizeOptions& options) {
  const Resources resources(options.common);
  const QuantizeRequest request(options);
  if (options.dry_run) return dry_run(options, request, resources);
  if (!may_be_possible(request)) {
    // The headers are enough to refuse it with advice that holds for this model, so no weights are downloaded.
    const ModelOutline outline = outline_of({options.model, options.revision, options.common.progress});
    plan_output(request, [&](const Opening& opening) { return open_outline(outline, opening); });
  }

  check_output(options.output, {options.model, options.recipe, request.text ? request.text->file : ""});
  return write_resumably(options.output, options.overwrite, [&](Staging& staging, Resume& resume) {
    return write_output(options, request, resources, staging, resume);
  });
}

}  // namespace tare
