// Reads the text that a job calibrates on, tops it up if it is too short or repetitive, and finds held-out text.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/planning/quantize_request.h"

namespace tare {

// GPTQ fits the weights to its text. After a short or repetitive one, the model would do worse on other text than after
// plain rounding, so tare adds up to this many tokens of varied text. A wider model has a larger Hessian to estimate.
int64_t most_added_tokens(const Model& model);
int64_t added_length(const Model& model);  // The added windows have this many tokens.

// Counts distinct pairs of adjacent tokens, up to `most`. Prose has about two for every three tokens, and repetition
// adds none.
int64_t distinct_pairs(const Windows& text, int64_t most);

inline constexpr std::string_view kOwnText = "the model's own text";

struct Calibration {
  Windows own;
  Windows all;                      // This has `own` and then the added windows, whose source it names.
  std::optional<Windows> held_out;  // The output is measured on this. A model without a head has none.
  std::string why_builtin;          // If the model's own text was due but is not used, this completes "since ...".

  int64_t added_tokens() const { return all.tokens() - own.tokens(); }
  std::vector<int64_t> added_lengths() const;
};

// Gives the number of tokens to hold out, from the number that are calibrated on.
using HeldOutTokens = std::function<int64_t(int64_t calibrated)>;

// Where the model's own text is due, the built-in one stands in for it; see TextChoice.
Calibration read_calibration(const QuantizeRequest& request, const Checkpoint& source, const Plan& plan,
                             std::vector<std::string>& warnings, const HeldOutTokens& held_out_tokens = nullptr);

// The sources of held-out text, in the order in which they are tried. None names a file of the user's.
inline constexpr std::string_view kEvaluationText = "built-in evaluation text";
inline constexpr std::string_view kLaterWindows = "later windows of the calibration file";
inline constexpr std::string_view kRandomIds = "random token ids";

// Takes up to `tokens` from the start of the built-in evaluation text, as `eval` does, less any windows that are in
// `seen`. A model without a tokenizer gets what is left of its calibration file, or else seeded random ids.
Windows read_held_out(const TextOptions& calibration, const Windows& seen, int64_t tokens, const Checkpoint& source);

}  // namespace tare
