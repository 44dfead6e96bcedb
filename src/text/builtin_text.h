#pragma once

#include <cstdint>
#include <string_view>

namespace tare {

// Two varied texts that share no passage, so that a model is not scored on what it was calibrated with.
enum class BuiltinText : uint8_t { kCalibration, kEvaluation };

std::string_view builtin_text(BuiltinText text);

}  // namespace tare
