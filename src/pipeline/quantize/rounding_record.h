// What the report says about the sites that have been rounded. It is saved with the resume state.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "io/field.h"

namespace tare {

// Pairs a module with the relative error of its weights, |quantized - source| / |source|, after any transforms.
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

struct RoundingRecord {
  std::vector<LayerError> errors;
  std::vector<ExpertTokens> expert_tokens;
  Fallbacks fallbacks;

  Json to_json() const;
  void append(const Field& json);
};

// Reads a JSON list of lists of numbers.
std::vector<std::vector<double>> number_rows(const Field& json);

}  // namespace tare
