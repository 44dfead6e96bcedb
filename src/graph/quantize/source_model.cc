#include "graph/quantize/source_model.h"

#include <algorithm>
#include <cmath>

namespace tare {

Agreement::Agreement(const Tensor& source, const Tensor& own)
    : has_values(source.foreign || source.size() > 0 || own.size() > 0) {
  const Tensor wanted = as_f32(source);
  const Tensor got = as_f32(own);
  if (!wanted.is_f32() || !got.is_f32()) return;
  sums = Similarity(wanted, got);
  if (!is_wide_integer(source.type)) return;
  labels = std::max(wanted.size(), got.size());
  if (wanted.shape != got.shape) return;
  for (int64_t i = 0; i < labels; ++i) equal_labels += wanted.values()[i] == got.values()[i] ? 1 : 0;
}

Agreement& Agreement::operator+=(const Agreement& other) {
  sums += other.sums;
  labels += other.labels;
  equal_labels += other.equal_labels;
  has_values |= other.has_values;
  return *this;
}

double Agreement::cosine() const {
  return std::min(sums.cosine(), labels > 0 ? static_cast<double>(equal_labels) / static_cast<double>(labels) : 1);
}

double Agreement::relative_error() const {
  constexpr double kDeviations = 4;
  constexpr double kRoundoff = 1e-10;  // A constant's squared deviations add up to less than this share of its squares.
  if (labels > 0 || sums.reference == 0) return 0;
  const double spread = sums.reference - (sums.total * sums.total / static_cast<double>(sums.count));
  const bool varies = spread > kRoundoff * sums.reference;
  return std::sqrt(sums.error /
                   (varies ? std::min(sums.reference, kDeviations * kDeviations * spread) : sums.reference));
}

bool Agreement::is_within(double share) const {
  if (labels > 0) return static_cast<double>(labels - equal_labels) <= 2 * share * static_cast<double>(labels);
  return sums.error <= share * share * sums.reference;
}

int64_t SourceModel::bytes_apart_from(const OnnxModel& other) const {
  std::unordered_set<const std::byte*> shared;
  for (const auto& [name, value] : other.constants) shared.insert(value.data.get());
  int64_t bytes = 0;
  for (const auto& [name, value] : model.constants)
    bytes += shared.contains(value.data.get()) ? 0 : std::ssize(value.bytes());
  return bytes;
}

}  // namespace tare
