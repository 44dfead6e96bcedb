#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "io/field.h"

namespace tare {

// A module, and |quantized - source| / |source| over its weights, after any step that keeps the function.
using LayerError = std::pair<std::string, double>;

// The linears that were meant for the solver, and were rounded without it.
struct Fallbacks {
  std::vector<std::string> few_tokens;
  std::vector<std::string> singular;
};

struct ExpertTokens {
  std::string module;
  std::vector<int64_t> tokens;
};

// What the report tells of the sites that have been rounded.
struct RoundingRecord {
  std::vector<LayerError> errors;
  std::vector<ExpertTokens> expert_tokens;
  Fallbacks fallbacks;

  Json to_json() const;
  void append(const Field& json);
};

// From a list of lists.
std::vector<std::vector<double>> number_rows(const Field& json);

}  // namespace tare
