#include "pipeline/quantize/rounding_record.h"

#include <limits>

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
    ExpertTokens& layer = expert_tokens.emplace_back(module);
    for (const Field& count : counts.items()) layer.tokens.push_back(count.integer());
  }
  for (const Field& name : json["few_tokens"].items()) fallbacks.few_tokens.push_back(name.string());
  for (const Field& name : json["singular"].items()) fallbacks.singular.push_back(name.string());
}

std::vector<std::vector<double>> number_rows(const Field& json) {
  std::vector<std::vector<double>> rows;
  for (const Field& numbers : json.items()) {
    std::vector<double>& row = rows.emplace_back();
    for (const Field& number : numbers.items()) row.push_back(number.number());
  }
  return rows;
}

}  // namespace tare
