#include "methods/scale_search.h"

#include <algorithm>
#include <array>

#include "methods/statistics.h"

namespace tare {
namespace {

float group_amax(const std::vector<GroupMember>& group) { return std::ranges::max(group, {}, &GroupMember::amax).amax; }

// A float grid looks the same every octave, so one octave holds every choice that clips nothing.
float search_tensor_scale(const std::vector<GroupMember>& group, const Format& format) {
  constexpr std::array kStretches{1.0F, 1.0905F, 1.1892F, 1.2968F, 1.4142F, 1.5422F, 1.6818F, 1.8340F};
  const float plain = scale_for(group_amax(group), format.largest());
  std::array<double, kStretches.size()> errors{};
  QuantizedTensor discarded;
  for (const GroupMember& member : group) {
    member.for_each_band([&](FloatRows band) {
      for (size_t i = 0; i < errors.size(); ++i) {
        errors.at(i) += encode(band, {.format = format, .tensor_scale = plain * kStretches.at(i)}, discarded).error;
      }
    });
  }
  return plain * kStretches.at(std::ranges::min_element(errors) - errors.begin());
}

}  // namespace

std::vector<WeightRounding> round_by_max(const std::vector<GroupMember>& group, const Format& format) {
  const float shared = scale_for(group_amax(group), format.largest());
  std::vector<WeightRounding> roundings(group.size(), {.format = format, .tensor_scale = shared});
  if (format.block > 0) return roundings;
  for (size_t i = 0; i < group.size(); ++i) {
    // Engines round a fused group again at its largest scale, so a member of zeros must not bring a scale of 1.
    if (group[i].amax > 0) roundings[i].tensor_scale = scale_for(group[i].amax, format.largest());
  }
  return roundings;
}

std::vector<WeightRounding> round_by_least_error(const std::vector<GroupMember>& group, const Format& format) {
  if (format.block == 0) return {group.size(), {.format = format, .tensor_scale = search_tensor_scale(group, format)}};
  // The largest block's plain scale is put at 256, six codes under E4M3's top, so that it can be searched upwards too.
  constexpr float kLargestPlainScale = 256;
  return {group.size(),
          {.format = format,
           .tensor_scale = scale_for(group_amax(group), format.element.largest * kLargestPlainScale),
           .codes_below = 2,
           .codes_above = 6}};
}

}  // namespace tare
