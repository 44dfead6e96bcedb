// The KL with which `quantize` ends: that of the files that it wrote, on text that it did not calibrate on.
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

// The one whose rounding a KL should follow on the claims' GPU: the first target, or else a server that takes the
// format, and vLLM before the others. Null without a GPU, and if there is none.
const Engine* engine_to_follow(const Claims& claims, const Engines& targets);

struct OutputKl {
  Comparison comparison;
  const Engine* engine;  // That it was computed as; null for none.
};

struct KlRequest {
  const PlannedOutput& planned;
  const Staging& staging;  // It holds the whole checkpoint.
  const Windows& text;
  const Engine* engine;  // May be null.
};

// As `eval --task kl` measures it, on this rank alone. No failure costs the job: it becomes a warning. Only what the
// sink throws is passed on.
std::optional<OutputKl> measure_output(const KlRequest& request, const Resources& resources, const ProgressSink& sink,
                                       std::vector<std::string>& warnings);

// What that holds beside the two models' activations, from the plan alone.
int64_t output_kl_memory(const PlannedOutput& planned, const Workload& workload, DType compute);

}  // namespace tare
