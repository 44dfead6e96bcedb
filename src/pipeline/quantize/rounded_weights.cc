#include "pipeline/quantize/rounded_weights.h"

#include <algorithm>

namespace tare {

void RoundedWeights::take(const LayerResult& result) {
  for (const auto& [matrix, first_row, codes] : result.weights)
    bands_[matrix->module][first_row].assign(*codes, {0, codes->rows});
  for (const auto& [matrix, scales] : result.linear_scales) scales_[matrix->module] = scales;
  for (const auto& [cache, keys, values] : result.cache_scales) {
    caches_[cache->keys] = {{plan_.cache->format, keys}, {plan_.cache->format, values}};
  }
}

const Scheme* RoundedWeights::scheme_of(const MatrixSpec& matrix) const {
  return bands_.contains(matrix.module) ? plan_.treatment_of(matrix)->scheme : nullptr;
}

void RoundedWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes,
                                Buffer& /*scratch*/) const {
  codes.assign(bands_.at(matrix.module).at(rows.first), {0, rows.count});
}

std::optional<CacheRounding> RoundedWeights::cache_rounding(const CacheSpec& cache) const {
  if (plan_.cache == nullptr) return std::nullopt;
  const auto rounding = caches_.find(cache.keys);
  return rounding != caches_.end() ? rounding->second : CacheRounding{{plan_.cache->format}, {plan_.cache->format}};
}

}  // namespace tare
