// Finds text that a job did not calibrate on, to measure its output on.
#pragma once

#include <string_view>

#include "pipeline/options/text_options.h"

namespace tare {

// The sources of held-out text, in the order in which they are tried. None names a file of the user's.
inline constexpr std::string_view kEvaluationText = "built-in evaluation text";
inline constexpr std::string_view kLaterWindows = "later windows of the calibration file";
inline constexpr std::string_view kRandomIds = "random token ids";

struct HeldOutRequest {
  const TextOptions& calibration;
  const Windows& seen;  // This is all that was calibrated on.
  int64_t tokens;       // The result has at most so many.
};

// Takes the first windows of the built-in evaluation text, as `eval` does, less any that the calibration has too. A
// model without a tokenizer gets what is left of its calibration file, or else seeded random ids.
Windows read_held_out(const HeldOutRequest& request, const Model& model, const Path& folder);

}  // namespace tare
