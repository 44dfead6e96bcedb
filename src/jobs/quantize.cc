#include "base/ranks.h"
#include "io/hub.h"
#include "jobs/dry_run.h"
#include "jobs/layout_choice.h"
#include "jobs/quantize_report.h"
#include "jobs/run_identity.h"
#include "pipeline/follower.h"
#include "pipeline/kept_tensors.h"
#include "pipeline/layer_loop.h"
#include "pipeline/quantizer.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

// This rank's part of the text, on its way through the source and, for a solver, through the quantized model.
class Calibration {
 public:
  Calibration(const PlannedOutput& planned, std::vector<Batch> batches, const Resources& resources, const Path& scratch,
              Pulse& pulse)
      : planned_(planned),
        batches_(std::move(batches)),
        spare_(resources.store_memory(
            quantizing_memory(*planned.source, planned.layout, planned.plan, workload_of(batches_), resources.compute),
            planned.source->inventory)),
        loop_(*planned.source, batches_, resources.compute, {spare_, scratch}),
        streams_{&loop_.store()} {
    if (!planned.plan.solves()) return;
    follower_ = std::make_unique<Follower>(*planned.source, planned.plan, loop_, resources.compute,
                                           StoreLimits{spare_ - loop_.memory(), scratch}, [&pulse] { pulse.beat(); });
    streams_.push_back(&follower_->store());
  }

  // What spills, and the saved streams: those after a layer, and those before it unless they are there already.
  int64_t disk_bytes(const Resume& resume) const {
    const int64_t copies =
        std::min<int64_t>(std::ssize(planned_.source->model.layers) - 1, resume.layers() > 0 ? 1 : 2);
    int64_t bytes = loop_.spilled_bytes() + (follower_ ? follower_->spilled_bytes() : 0);
    for (const ActivationStore* stream : streams_) bytes += copies * stream->bytes();
    return bytes;
  }

  void run(Quantizer& quantizer, Resume& resume, const ProgressSink& progress) {
    if (resume.layers() > 0) {
      resume.load_streams(streams_);
    } else if (follower_) {
      follower_->embed();
    }
    const auto before = [&](const Step& step) {
      quantizer.start(step.parts);
      if (follower_) follower_->start(step);
    };
    const auto after = [&](const Step& step) {
      quantizer.finish(step.parts, follower_.get());
      if (step.ends_layer && step.layer + 1 < std::ssize(planned_.source->model.layers)) {
        resume.save(quantizer.take_record(), step.layer + 1, streams_);
      }
    };
    loop_.run({&quantizer.observer(), &quantizer.weights(), before, after, resume.layers()}, progress, "quantizing");
    const Site& head = planned_.source->inventory.sites.back();
    if (head.role != Role::kHead || planned_.plan.treatment_of(head) == nullptr) return;
    loop_.finish();
    for (size_t batch = 0; batch < batches_.size(); ++batch)
      quantizer.observer().see_input(head, loop_.final_states(batch));
    quantizer.finish({.sites = {head}}, nullptr);
  }

 private:
  const PlannedOutput& planned_;
  std::vector<Batch> batches_;
  int64_t spare_;
  LayerLoop loop_;
  std::unique_ptr<Follower> follower_;
  std::vector<ActivationStore*> streams_;
};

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
  Pulse pulse(options.common.progress);
  const ProgressSink progress = pulse.sink();
  const Path folder = locate_model({options.model, options.revision, progress});
  Staging::protect(folder, options.output);
  if (!Tokenizer::exists_in(folder)) request.do_without_tokenizer();
  const auto open = [&](const Opening& opening) { return open_checkpoint(folder, opening); };
  std::optional<Mix> mix;
  if (!request.recipe.choices.empty()) {
    const Mixer mixer(request, plan_output(request, open), resources);
    require_same_job(options, folder, resume);
    mix = mixer.measure(staging, resume, progress);
    request = mix->request;
  }
  const PlannedOutput planned = plan_output(request, open);
  const Checkpoint& source = *planned.source;

  QuantizeOutcome outcome{
      .output = options.output, .planned = planned, .warnings = planned.warnings, .mix = mix ? &*mix : nullptr};
  std::vector<Batch> batches;
  if (request.text && request.runs(source.model)) {
    outcome.calibration = read_windows(*request.text, source.model, source.folder, outcome.warnings);
    batches = world().share_of(make_batches(outcome.calibration->windows));
  }
  Calibration calibration(planned, std::move(batches), resources, staging.scratch(), pulse);
  require_same_job(options, folder, resume);
  if (outcome.calibration) {
    require_same_text(*outcome.calibration, resume);
    check_machines(resources.compute, resume, outcome.warnings);
  }
  OutputWriter writer(planned, staging, resume, calibration.disk_bytes(resume));
  outcome.resumed_layers = resume.layers();
  if (mix) writer.add_file(mix->recipe_file(planned));
  const ResultSink sink = [&pulse, write = writer.sink()](const LayerResult& result) {
    write(result);
    pulse.beat();
  };
  Quantizer quantizer(planned.plan, source.subject(), sink);
  copy_kept_tensors(planned.plan, *source.weights, quantizer.own_tensors(), sink, resume, progress);
  if (outcome.calibration) {
    calibration.run(quantizer, resume, progress);
  } else {
    quantizer.round_without_data(source.inventory, resume, progress);
  }
  resume.settle(quantizer.take_record());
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
  check_layout(request);
  if (options.dry_run) return dry_run(options, request, resources);

  check_output(options.output, options.model);
  if (request.text && is_file(request.text->file)) Staging::protect(request.text->file, options.output);
  Staging staging(options.output, options.overwrite);
  Resume resume(staging, options.overwrite);
  try {
    return write_output(options, request, resources, staging, resume);
  } catch (const Error& error) {
    // The same command would fail again. An earlier run's work stays, since the fault may be only this command's.
    if (error.problem().fault == Fault::kInput && !resume.is_resumed()) staging.clear();
    throw;
  }
}

}  // namespace tare
