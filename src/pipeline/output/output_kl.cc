#include "pipeline/output/output_kl.h"

#include <algorithm>

#include "engines/engine.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/output/layer_errors.h"

namespace tare {
namespace {

OutputKl measure_files(const KlRequest& request, const Resources& resources, const ProgressSink& sink) {
  const PlannedOutput& planned = request.planned;
  const std::vector<Batch> batches = batches_of(request.text);
  StoreLimits limits = resources.store_limits(output_kl_memory(planned, workload_of(batches), resources.compute),
                                              planned.source->inventory, request.staging.scratch());
  Checkpoint output = open_checkpoint(request.staging.folder());
  if (request.engine != nullptr) run_as(*request.engine, *planned.claims.gpu, output.cache(), output);
  // The job opened a quantized source as floats, but the reference must run with its own rounding of inputs. With
  // an adapter in them, the weights have no such form, and some ways of rounding tare cannot run.
  std::optional<Checkpoint> reopened;
  const std::vector<Declaration>& declarations = planned.source->declarations;
  if (!declarations.empty() && declarations[0].unemulated.empty() && planned.source->merged_adapter.empty())
    reopened = open_checkpoint(planned.source->folder);
  const Checkpoint& source = reopened ? *reopened : *planned.source;

  LayerLoop output_loop(output, batches, resources.compute, limits);
  LayerLoop source_loop(source, batches, resources.compute, limits);
  const std::optional<ErrorShare> worst =
      dominant_layer(run_side_by_side({output, output_loop}, {source, source_loop}, resources.compute, sink));
  const FinalStates source_states = source_loop.finish_for_head();
  const auto compare = [&] {
    return measure(batches, output_loop.finish_for_head(), &source_states, Ranks(), sink)
        .comparison.value_or(Comparison());
  };
  OutputKl result{compare(), request.engine};
  if (!worst || request.text.tokens() < kFewestTokensToJudge) return result;
  // An error that is large in the stream may still be one that the head ignores.
  constexpr double kWorthSaying = 0.85;
  run_sparing(worst->layer, {output, output_loop}, source, resources.compute, sink);
  if (const double spared = compare().kl.mean; spared < kWorthSaying * result.comparison.kl.mean)
    result.sensitive = {source.model.layer_scope(worst->layer).prefix, worst->share, spared};
  return result;
}

}  // namespace

const Engine* engine_to_follow(const Claims& claims, const Engines& targets) {
  if (claims.gpu == nullptr) return nullptr;
  if (!targets.empty()) return targets[0];
  const auto serves = [&](const Engine* engine) {
    return engine->is_server() && claims.of(*engine).of_format.loads() && judge_family(*engine, claims.usage).loads();
  };
  if (serves(&vllm())) return &vllm();
  const auto other = std::ranges::find_if(all_engines(), serves);
  return other != all_engines().end() ? *other : nullptr;
}

int64_t output_kl_memory(const PlannedOutput& planned, const Workload& workload, DType compute) {
  const Checkpoint& source = *planned.source;
  int64_t tensors = source.declarations.empty() ? 0 : std::ssize(source.weights->tensors());
  for (const Shard& shard : planned.shards) tensors += std::ssize(shard.tensors);
  // Reading a linear's codes takes no more than writing them, and a band of them is decoded as F32.
  int64_t band = 0;
  for (const Decision& decision : planned.plan.decisions) {
    if (decision.scheme != nullptr && decision.matrix) {
      band = std::max(band, decision.matrix->bands()[0].count * decision.matrix->cols);
    }
  }
  return working_memory(source, workload, compute) + measuring_memory(source.model.head(), workload.tokens) +
         tensor_memory(tensors) + writing_memory(planned.layout, planned.plan) + (band * int64_t{sizeof(float)});
}

std::optional<OutputKl> measure_output(const KlRequest& request, const Resources& resources, const ProgressSink& sink,
                                       std::vector<std::string>& warnings) {
  bool in_sink = false;
  const ProgressSink watched = [&](const ProgressUpdate& update) {
    in_sink = true;
    if (sink) sink(update);
    in_sink = false;
  };
  std::string cause;
  try {
    return measure_files(request, resources, watched);
  } catch (const Error& error) {
    if (in_sink) throw;
    const Problem& problem = error.problem();
    cause = problem.place.empty() ? problem.cause : problem.place + ": " + problem.cause;
  } catch (const std::exception& error) {
    if (in_sink) throw;
    cause = error.what();
  }
  warnings.push_back("the output is complete, but its KL was not measured (" + cause +
                     "); `tare eval --task kl` does that");
  return std::nullopt;
}

}  // namespace tare
