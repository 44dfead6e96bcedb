// Measures the KL with which `quantize` ends, from the files that it wrote, on text that it did not calibrate on.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "pipeline/run/steps.h"
#include "text/windows.h"

namespace tare {

// Picks the engine whose arithmetic a KL should follow on the claims' GPU: the first target, or else a server that
// takes the format, with vLLM before the others. The result is null without a GPU, and if there is no such engine.
const Engine* engine_to_follow(const Claims& claims, const Engines& targets);

// A KL from fewer tokens than this is reported, but no advice rests on it.
inline constexpr int64_t kFewestTokensToJudge = 256;

struct SensitiveLayer {
  std::string module;
  double share;      // It adds this part of the error in the residual stream.
  double spared_kl;  // This is the output's KL with the source's layer in its place.
};

struct OutputKl {
  Comparison comparison;
  const Engine* engine;  // The KL followed this engine's arithmetic. It may be null.
  std::optional<SensitiveLayer> sensitive;
};

struct KlRequest {
  const PlannedOutput& planned;
  const Staging& staging;  // It holds the whole checkpoint.
  const Windows& text;
  const Engine* engine;  // It may be null.
};

// Measures as `eval --task kl` does, on this rank alone. A failure becomes a warning, so that it cannot cost the job.
// Only what the sink throws is passed on.
std::optional<OutputKl> measure_output(const KlRequest& request, const Resources& resources, const ProgressSink& sink,
                                       std::vector<std::string>& warnings);

// Gives the bytes that measuring takes beside the two models' activations, from the plan alone.
int64_t output_kl_memory(const PlannedOutput& planned, const Workload& workload, DType compute);

}  // namespace tare
