// `tare quantize`: plans the output, calibrates, rounds, writes, and measures the result.
#include "base/ranks.h"
#include "hub/hub.h"
#include "jobs/graph_jobs.h"
#include "jobs/options/command_line.h"
#include "jobs/options/resume_identity.h"
#include "pipeline/adapters/merging.h"
#include "pipeline/distill/distillation.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/resources.h"
#include "pipeline/output/basis_record.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/planning/outline.h"
#include "pipeline/quantize/calibrated_run.h"
#include "pipeline/quantize/kept_tensors.h"
#include "pipeline/quantize/quantizer.h"
#include "pipeline/texts/text_choice.h"
#include "report/reports.h"
#include "report/stored_paths.h"
#include "tare/tare.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

Report dry_run(const QuantizeRequest& asked, const Amend& merging, Resources& resources) {
  const QuantizeOptions& options = asked.options;
  std::vector<std::string> warnings;
  const ModelOutline outline = outline_of({options.model, options.revision, options.common.progress, &warnings});
  asked.require_runnable(outline.config);
  const auto open = [&](Opening opening) {
    opening.amend = merging;
    return open_outline(outline, opening);
  };
  std::unique_ptr<const MixSearch> search;
  if (!asked.recipe.choices.empty()) search = MixSearch::of(asked, plan_output(asked, open), resources);
  const std::optional<Mix> mix = search ? std::optional(search->guess()) : std::nullopt;
  const QuantizeRequest& request = mix ? mix->request : asked;
  const PlannedOutput planned = plan_output(request, open);
  require_distillable(planned);
  const JobEstimate estimate = estimate_job(request, planned, search.get(), resources, warnings);
  return dry_run_report(planned, mix, estimate, resources.device, warnings);
}

Report commit_with_reports(const QuantizeOutcome& outcome, OutputWriter& writer) {
  QuantizeOptions pinned = outcome.options;
  // A branch moves on, so the command names the commit, which is also the name of the snapshot's folder.
  if (!is_folder(pinned.model)) pinned.revision = outcome.planned.source->folder.filename();
  Report report = quantize_report(outcome, command_line(pinned));
  for (ConfigFile& file : report_files(outcome, report, command_line(without_folders(pinned))))
    writer.add_file(std::move(file));
  writer.commit();
  return report;
}

// A model can write far more than the built-in text has, so a job that could not hold that is refused beforehand.
void require_room(const PlannedOutput& planned, const Workload& workload, const Resources& resources,
                  const Staging& staging) {
  const Checkpoint& source = *planned.source;
  const int64_t working = quantizing_memory(source, planned.layout, planned.plan, workload, resources.compute);
  const StoreLimits limits = resources.store_limits(working, source.inventory, staging.scratch());
  const int64_t activations = limits.spilled(activation_bytes(source.model, planned.plan, workload.tokens)) +
                              saved_stream_bytes(source.model, planned.plan, workload.tokens, false);
  staging.require_space(planned.total_bytes() + world().sum(activations));
}

int64_t distilling_disk(const PlannedOutput& planned, const Resources& resources) {
  if (!planned.plan.distills() || !world().leads()) return 0;
  const DistillationCost cost(planned, resources.compute);
  return cost.disk +
         resources.store_limits(cost.working_memory, planned.source->inventory, {}).spilled(cost.activations);
}

void distill_output(const QuantizeRequest& request, const Resources& resources, const Staging& staging,
                    OutputWriter& writer, const ProgressSink& progress, QuantizeOutcome& outcome) {
  const bool has_file = outcome.calibration && !calibration_file(request.options.calib).empty();
  const TrainingText text =
      gather_training_text(training_pieces(request, *outcome.planned.source, resources, outcome.warnings),
                           has_file ? outcome.calibration->own : Windows(), request.options.common.seed, staging,
                           progress, outcome.warnings);
  if (world().leads()) outcome.distillation = distill(outcome.planned, text, resources, staging, writer, progress);
}

Report write_output(QuantizeRequest request, const Amend& merging, Resources& resources, Staging& staging,
                    Resume& resume) {
  const QuantizeOptions& options = request.options;
  Heartbeat pulse(options.common.progress);
  const ProgressSink progress = pulse.sink();

  // Plan the output. A budget of bits or bytes first has to be measured into a recipe.
  const Path folder = locate_source({options.model, options.revision, progress}, staging, resume);
  const Field config = read_config(folder);
  request.require_runnable(config);
  if (!Tokenizer::exists_in(folder)) request.do_without_tokenizer(folder);
  if (began_with_first_defaults(options, request.recipe, folder, resume)) request.adopt_first_defaults(config);
  const auto open = [&](Opening opening) {
    opening.amend = merging;
    return open_checkpoint(folder, opening);
  };
  const auto require_same_inputs = [&](const Checkpoint& source) {
    require_same_job(options, request.recipe, folder, resume);
    if (merging) resume.require_same("adapter", source.merged_adapter);
  };
  std::optional<Mix> mix;
  if (!request.recipe.choices.empty()) {
    PlannedOutput unmixed = plan_output(request, open);
    require_distillable(unmixed);
    const std::shared_ptr<const Checkpoint> unmixed_source = unmixed.source;
    const auto search = MixSearch::of(request, std::move(unmixed), resources);
    require_same_inputs(*unmixed_source);
    std::vector<std::string> warnings;
    resources.fit([&] { return search->meter().working_memory(); }, unmixed_source->inventory, warnings);
    resources.announce(warnings);
    mix = search->measure(staging, resume, progress);
    request = mix->request;
  }
  const PlannedOutput planned =
      request.recipe.is_first_release ? plan_as_begun(request, open, resume) : plan_output(request, open);
  const Checkpoint& source = *planned.source;
  require_distillable(planned);

  // Read the text, and check the memory, the earlier run and the disk before the long work.
  QuantizeOutcome outcome{
      .options = options, .planned = planned, .mix = mix, .device = resources.device, .warnings = planned.warnings};
  std::vector<Batch> batches;
  if (request.text && request.runs(source.model)) {
    outcome.calibration = read_calibration(request, source, planned.plan, outcome.warnings, [&](int64_t calibrated) {
      return affordable_tokens(source, planned.plan, calibrated, resources.compute);
    });
    batches = world().share_of(batches_of(outcome.calibration->all));
  }
  const auto working = [&] {
    return quantizing_memory(source, planned.layout, planned.plan, workload_of(batches), resources.compute);
  };
  const auto most_working = [&] {
    return std::max(working(), DistillationCost(planned, resources.compute).working_memory);
  };
  resources.fit(most_working, source.inventory, outcome.warnings);
  outcome.compute = resources.compute;
  resources.store_memory(most_working(), source.inventory);  // It throws if the budget is too small.
  if (!mix) require_same_inputs(source);
  if (outcome.calibration) {
    Calibration& text = *outcome.calibration;
    const TextChoice choice(request, source, planned.plan, {text.added_lengths(), text.all.source == kRandomTopUp},
                            resources, text.own.tokens());
    if (choice.to_write() != nullptr && resume.layers() == 0)
      require_room(planned, {divide_up(choice.tokens(), world().count()), workload_of(batches).longest_batch},
                   resources, staging);
    choice.settle(text, staging, resume, progress, outcome.warnings);
    batches = world().share_of(batches_of(text.all));
  } else {
    require_same_calibration(nullptr, resources.compute, resume);
  }
  const StoreLimits limits = resources.store_limits(working(), source.inventory, staging.scratch());
  auto calibration =
      std::make_unique<CalibratedRun>(source, planned.plan, std::move(batches), resources.compute, limits, pulse);
  const int64_t disk = std::max(calibration->disk_bytes(resume), distilling_disk(planned, resources));
  OutputWriter writer(planned, staging, resume, disk, SideFileCopy::BasisUse::kDrop);
  const BasisRecord bases(staging, resume, (planned.plan.steps() & kTransformSteps) != 0);
  outcome.warnings.insert(outcome.warnings.end(), resume.warnings().begin(), resume.warnings().end());
  resources.announce(outcome.warnings);
  outcome.resumed_layers = resume.layers();
  if (mix) writer.add_file(mix->recipe_file(planned));

  // Round the weights, and write each as it is finished.
  const ResultSink sink = [&pulse, write = writer.sink()](const LayerResult& result) {
    write(result);
    pulse.beat();
  };
  auto quantizer = std::make_unique<Quantizer>(planned.plan, source.subject(), sink,
                                               [&](const Bases& branch) { bases.add(branch); });
  copy_kept_tensors(planned.plan, *source.weights, quantizer->own_tensors(), sink, resume, progress);
  const int64_t layers = std::ssize(source.model.layers);
  if (!outcome.calibration) {
    quantizer->round_without_data(source.inventory, resume, progress);
  } else if (resume.layers() < layers) {
    calibration->run(*quantizer, resume, progress);
  }
  resume.settle(quantizer->take_record());
  // Their memory is needed to distill and to measure the output.
  quantizer.reset();
  calibration.reset();
  if (planned.plan.distills()) {
    resume.save_all(layers);
    distill_output(request, resources, staging, writer, progress, outcome);
  }
  bases.stage();
  writer.complete();

  // Measure the written files against the source.
  if (outcome.calibration && outcome.calibration->held_out && world().leads()) {
    outcome.kl = measure_output(
        {planned, staging, *outcome.calibration->held_out, engine_to_follow(planned.claims, request.targets)},
        resources, progress, outcome.warnings);
  }
  outcome.record = resume.record();
  outcome.side_files = writer.side_files();
  return commit_with_reports(outcome, writer);
}

}  // namespace

Report quantize(const QuantizeOptions& options) {
  if (is_onnx_name(options.model) && !is_folder(options.model)) return quantize_graph(options);
  refuse_onnx_folder(options.model);
  Resources resources(options.common, Resources::Work::kQuantizing);
  const QuantizeRequest request(options);
  const Amend merging = merging_of(options.adapter);
  if (options.dry_run) return dry_run(request, merging, resources);
  if (!may_be_possible(request)) {
    // The headers are enough to refuse it with advice that holds for this model, so no weights are downloaded.
    const ModelOutline outline = outline_of({options.model, options.revision, options.common.progress});
    plan_output(request, [&](const Opening& opening) { return open_outline(outline, opening); });
  }

  check_output(options.output,
               {options.model, options.adapter, options.recipe, request.text ? request.text->file : ""});
  return write_resumably(options.output, options.overwrite, [&](Staging& staging, Resume& resume) {
    return write_output(request, merging, resources, staging, resume);
  });
}

}  // namespace tare
