#include "pipeline/quantize/rounded_weights.h"

#include <algorithm>

namespace tare {

void RoundedWeights::take(const LayerResult& result) {
  for (const auto& [matrix, first_row, codes] : result.weights) {
    QuantizedTensor own;
    own.assign(*codes, {0, codes->rows});
    const std::scoped_lock lock(mutex_);
    bands_[matrix->module][first_row] = std::move(own);
  }
  const std::scoped_lock lock(mutex_);
  for (const auto& [matrix, scales] : result.linear_scales) scales_[matrix->module] = scales;
  for (const auto& [cache, keys, values] : result.cache_scales) {
    caches_[cache->keys] = {{plan_.cache->format, keys}, {plan_.cache->format, values}};
  }
}

const Scheme* RoundedWeights::scheme_of(const MatrixSpec& matrix) const {
  const std::scoped_lock lock(mutex_);
  return bands_.contains(matrix.module) ? plan_.treatment_of(matrix)->scheme : nullptr;
}

void RoundedWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes,
                                Buffer& /*scratch*/) const {
  std::unique_lock lock(mutex_);
  const QuantizedTensor& band = bands_.at(matrix.module).at(rows.first);
  lock.unlock();
  codes.assign(band, {0, rows.count});
}

LinearScales RoundedWeights::read_scales(const MatrixSpec& matrix) const {
  const std::scoped_lock lock(mutex_);
  return scales_.at(matrix.module);
}

std::optional<CacheRounding> RoundedWeights::cache_rounding(const CacheSpec& cache) const {
  if (plan_.cache == nullptr) return std::nullopt;
  const auto rounding = caches_.find(cache.keys);
  return rounding != caches_.end() ? rounding->second : CacheRounding{{plan_.cache->format}, {plan_.cache->format}};
}

}  // namespace tare
