#include "text/windows.h"

namespace tare {
namespace {

// NOLINTBEGIN(clang-diagnostic-c23-extensions): both compilers take #embed in C++ too.
constexpr unsigned char kCalibrationBytes[] = {
#embed "builtin/calibration.txt"
};
constexpr unsigned char kEvaluationBytes[] = {
#embed "builtin/evaluation.txt"
};
// NOLINTEND(clang-diagnostic-c23-extensions)

}  // namespace

std::string_view builtin_text(BuiltinText text) {
  if (text == BuiltinText::kCalibration) {
    return {reinterpret_cast<const char*>(kCalibrationBytes), sizeof(kCalibrationBytes)};
  }
  return {reinterpret_cast<const char*>(kEvaluationBytes), sizeof(kEvaluationBytes)};
}

}  // namespace tare
