// The rows of `compare`: what each scheme would give, what it measures, and which one is recommended.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "pipeline/options/resources.h"
#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"

namespace tare {

// How a checkpoint would be served by the target engines, or by any engine if there are no targets.
struct Serving {
  Serving(Claims given, const Engines& targets);

  Claims claims;
  bool native = false;                  // If no GPU is named, this holds if it is native on any known GPU.
  std::optional<int> gpus;              // This is the fewest that hold it, if a GPU is named and some number does.
  std::optional<int64_t> cache_tokens;  // So many tokens of KV cache fit on those GPUs beside the weights.
  std::string objection;                // This says why it cannot be served, and is empty if it can.
  bool lacks_kernels = false;           // The objection is to the format, and not to the family or the size.
};

struct Candidate {
  QuantizeOptions job;  // `quantize` would make the candidate with these options.
  Scheme scheme;
  std::string_view layout;
  int64_t total_size;
  Serving serving;
  std::vector<std::string> warnings;

  std::string command;  // The report gives `job` as this command line.
  std::optional<Comparison> measured;
  const Engine* computed_as = nullptr;  // This is null if the KL followed no engine's arithmetic.
};

struct RuledOut {
  std::string algo;
  std::string reason;
};

struct Shortlist {
  std::string source_format;
  int64_t source_size;
  Serving source;
  std::vector<Candidate> candidates;
  std::vector<RuledOut> ruled_out;
  std::vector<std::string> warnings;  // These are about the model, and not about one scheme.
};

// Gives the default job for each scheme that the options name, or else for each of a short list. A wrong option is an
// Error.
std::vector<QuantizeOptions> jobs_to_compare(const CompareOptions& options);

// A scheme that no server runs is ruled out, unless the options name it. `folder` is empty unless the model's files are
// on this machine.
Shortlist plan_candidates(const CompareOptions& options, const std::vector<QuantizeOptions>& jobs,
                          const ModelOutline& outline, const Path& folder);

struct TrialTexts {
  Windows calibration;
  Windows held_out;
};

// Each candidate is computed as an engine would compute it on the GPU. One that cannot be measured is ruled out.
TrialTexts measure_candidates(const Path& folder, Resources& resources, const ProgressSink& progress, Shortlist& list);

// A scheme with more KL is recommended only if every one has that much.
inline constexpr double kTolerableKl = 0.05;

struct Recommendation {
  const Candidate* candidate = nullptr;  // This is null if no scheme is recommended.
  std::string reason;                    // This lists the criteria that decided.
};

Recommendation recommend(const Shortlist& list);

}  // namespace tare
