// The text that a job calibrates on.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/planning/quantize_request.h"

namespace tare {

// The solver fits the weights to its text. On a short or narrow one it would do worse, on other text, than plain
// rounding does, so it gets up to this many tokens of varied text too. A wider model has more to estimate.
int64_t most_added_tokens(const Model& model);

struct Calibration {
  Windows own;
  Windows all;                      // Those, and then the ones that were added, whose source it names.
  std::optional<Windows> held_out;  // To measure the result on. A model without a head has none.

  int64_t added_tokens() const { return all.tokens() - own.tokens(); }
};

// The tokens to hold out, given those that are calibrated on.
using HeldOutTokens = std::function<int64_t(int64_t calibrated)>;

Calibration read_calibration(const QuantizeRequest& request, const Checkpoint& source, const Plan& plan,
                             std::vector<std::string>& warnings, const HeldOutTokens& held_out_tokens = nullptr);

}  // namespace tare
