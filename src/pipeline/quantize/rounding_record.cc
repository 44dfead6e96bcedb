#include "pipeline/quantize/rounding_record.h"

#include <limits>

#include "base/lists.h"

namespace tare {

Json RoundingRecord::to_json() const {
  JsonObject routed;
  for (const ExpertTokens& layer : expert_tokens) routed.emplace_back(layer.module, layer.tokens);
  return JsonObject{{"weight_errors", JsonObject(errors.begin(), errors.end())},
                    {"expert_tokens", std::move(routed)},
                    {"few_tokens", fallbacks.few_tokens},
                    {"singular", fallbacks.singular}};
}

void RoundingRecord::append(const Field& json) {
  for (const auto& [module, error] : json["weight_errors"].members()) {
    errors.emplace_back(module, error.number_or(std::numeric_limits<double>::quiet_NaN()));
  }
  for (const auto& [module, counts] : json["expert_tokens"].members()) {
    expert_tokens.emplace_back(module, mapped(counts.items(), &Field::integer));
  }
  for (const Field& name : json["few_tokens"].items()) fallbacks.few_tokens.push_back(name.string());
  for (const Field& name : json["singular"].items()) fallbacks.singular.push_back(name.string());
}

std::vector<std::vector<double>> number_rows(const Field& json) {
  return mapped(json.items(), [](const Field& row) { return mapped(row.items(), &Field::number); });
}

}  // namespace tare
