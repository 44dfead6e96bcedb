// The rows of `compare`: what each scheme would give, as far as the headers tell.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "pipeline/output/output.h"
#include "pipeline/planning/quantize_request.h"

namespace tare {

// How a checkpoint would be served, by the engines that were asked for or else by any.
struct Serving {
  Serving(Claims given, const Engines& targets);

  Claims claims;
  bool native = false;                  // Without a GPU, on any of the table.
  std::optional<int> gpus;              // The fewest that hold it. None if no GPU is named, or no number does.
  std::optional<int64_t> cache_tokens;  // On so many.
  std::string objection;                // Why it cannot be served; empty if it can.
  bool lacks_kernels = false;           // The objection is to the format, and not to the family or the size.
};

struct Candidate {
  QuantizeOptions job;  // That would make it.
  Scheme scheme;
  std::string_view layout;
  int64_t total_size;
  Serving serving;
  std::vector<std::string> warnings;

  std::optional<Comparison> measured;
  const Engine* computed_as = nullptr;  // Null where it was computed as stored.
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
  std::vector<std::string> warnings;  // Of the model.
};

// The default job for each scheme that the options name, or for each sensible one. It refuses a wrong option.
std::vector<QuantizeOptions> jobs_to_compare(const CompareOptions& options);

// A scheme that no server runs is ruled out, unless the options name it. `folder` is empty unless the model's files are
// at hand.
Shortlist plan_candidates(const CompareOptions& options, const std::vector<QuantizeOptions>& jobs,
                          const ModelOutline& outline, const Path& folder);

}  // namespace tare
