#include "text/steps.h"

#include <fmt/format.h>

#include "text/unsupported.h"

namespace tare {

std::vector<Field> flatten_steps(const Field& stage, std::string_view list_key) {
  constexpr size_t kMostSteps = 64;
  if (!stage.present()) return {};
  if (stage["type"].string() != "Sequence") return {stage};
  std::vector<Field> steps;
  for (const Field& item : stage[list_key].items()) {
    for (const Field& step : flatten_steps(item, list_key)) steps.push_back(step);
    if (steps.size() > kMostSteps) refuse_unsupported(stage, fmt::format("a Sequence of over {} steps", kMostSteps));
  }
  return steps;
}

}  // namespace tare
