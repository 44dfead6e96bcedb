// Judges the scales that a checkpoint stores for activations and for the KV cache.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "audit/checks.h"

namespace tare {
namespace {

constexpr double kVanishing = 1e-3;
constexpr double kLargestUsual = 1e5;
constexpr double kSmallestUsual = 1e-10;

// `range` is the largest activation that the scale is made for.
void check_range(const TensorInfo& scale, double range, const WeightExtremes& extremes, Findings& findings) {
  // This bounds what a norm, a linear and a product of two such outputs can give, as in a gated MLP.
  const double most = std::max(kLargestUsual, std::pow(extremes.gain * extremes.amplification, 2));
  if (range > most || (range < kSmallestUsual && !extremes.has_vanishing_weights)) {
    findings.suspect(
        scale,
        fmt::format("it is made for activations of up to {:.3g}, which is far from what these weights give", range),
        range > kLargestUsual * most);
  }
}

void check_input_scales(const PackedSet& packed, const WeightExtremes& extremes, Findings& findings) {
  int64_t count = 0;
  std::vector<const TensorInfo*> large;
  for (const auto& linear : packed.linears | std::views::values) {
    const StoredPart* input = linear->part(Content::kInputScale);
    if (!linear->readable || input == nullptr || !linear->scheme.inputs) continue;
    const double range = linear->input_scale * linear->scheme.inputs->largest();
    check_range(input->tensor, range, extremes, findings);
    ++count;
    if (range > kLargestUsual) large.push_back(&input->tensor);
  }
  // Most linears read a norm's outputs, which large weights do not make larger.
  if (10 * std::ssize(large) > 9 * count) {
    findings.suspect(*large[0], fmt::format("it and {} more are made for activations above {:g}: they may be stored as "
                                            "their reciprocals",
                                            large.size() - 1, kLargestUsual));
  }
}

void check_cache_scales(const Checkpoint& checkpoint, const WeightExtremes& extremes, Findings& findings) {
  const TensorInfo* unit = nullptr;
  bool measured = false;
  for (const auto& [name, scale] : checkpoint.weights->packed().cache_scales) {
    if (!is_plain_float(scale.tensor.dtype) || element_count(scale.tensor.shape) != 1) continue;
    const double value = read_scalar(scale, findings.complain());
    if (!std::isnormal(static_cast<float>(value))) {
      findings.error(scale.tensor,
                     fmt::format("this scale is {:.3g}, too extreme for engines to take its reciprocal", value));
    }
    check_range(scale.tensor, value * kE4M3.largest, extremes, findings);
    if (!names_kv_scale(name)) continue;
    measured = measured || value != 1;
    if (unit == nullptr) unit = &scale.tensor;
  }
  if (unit == nullptr || measured || checkpoint.cache() == nullptr) return;
  findings.suspect(*unit,
                   "the KV cache's scales are all 1, so they were not calibrated: large keys and values are clipped, "
                   "and small ones lose precision");
}

}  // namespace

void WeightExtremes::add_matrix(double peak, int64_t inputs) {
  if (!std::isfinite(peak)) return;
  amplification = std::max(amplification, peak * static_cast<double>(inputs));
  has_vanishing_weights = has_vanishing_weights || peak < kVanishing;
}

// Gemma's norms multiply by 1 + weight. A bias of zeros does not count as vanishing.
void WeightExtremes::add_vector(double peak) {
  if (!std::isfinite(peak)) return;
  gain = std::max(gain, 1 + peak);
  has_vanishing_weights = has_vanishing_weights || (peak > 0 && peak < kVanishing);
}

void audit_static_scales(const Checkpoint& checkpoint, const WeightExtremes& extremes, Findings& findings) {
  check_input_scales(checkpoint.weights->packed(), extremes, findings);
  check_cache_scales(checkpoint, extremes, findings);
}

}  // namespace tare
