#include "methods/scale_search.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/block_grams.h"
#include "kernels/columns.h"
#include "kernels/convert.h"

namespace tare {
namespace {

float group_amax(const std::vector<GroupMember>& group) { return std::ranges::max(group, {}, &GroupMember::amax).amax; }

float rounded(DType dtype, float value) {
  round_to(dtype, {&value, 1});
  return value;
}

// Rounds the tensor scale of a format without blocks to its stored type.
float stored_scale(const Format& format, float scale) {
  return rounded(format.scale, format.scale == DType::kF16 ? std::max(scale, 0x1p-24F) : scale);
}

// compressed-tensors stores the reciprocal, which it works out in `arithmetic`.
double global_scale(const Format& format, float peak, float top, DType arithmetic) {
  const float scale = scale_for(peak, top);
  if (format.rule != ScaleRule::kCompressedTensors) return scale;
  const float global = rounded(arithmetic, rounded(arithmetic, 1 / peak) * top);
  return 1.0 / (global < 0x1p100F && global > 0 ? global : 1 / scale);
}

// A float grid looks the same every octave, so one octave holds every choice that clips nothing.
float search_tensor_scale(const std::vector<GroupMember>& group, const Format& format) {
  constexpr std::array kStretches{1.0F, 1.0905F, 1.1892F, 1.2968F, 1.4142F, 1.5422F, 1.6818F, 1.8340F};
  const float plain = scale_for(group_amax(group), format.largest());
  const auto scale = [&](size_t i) { return stored_scale(format, plain * kStretches.at(i)); };
  std::array<double, kStretches.size()> errors{};
  QuantizedTensor discarded;
  Buffer uploaded;
  for (const GroupMember& member : group) {
    member.for_each_band([&](FloatRows band) {
      band = to_device(band, uploaded);
      for (size_t i = 0; i < errors.size(); ++i) {
        errors.at(i) += encode(band, {.format = format, .tensor_scale = scale(i)}, discarded).error;
      }
    });
  }
  return scale(std::ranges::min_element(errors) - errors.begin());
}

}  // namespace

std::vector<WeightRounding> round_by_max(const std::vector<GroupMember>& group, const Format& format) {
  std::vector<WeightRounding> roundings;
  for (const GroupMember& member : group) {
    WeightRounding& rounding = roundings.emplace_back(format);
    if (format.rule == ScaleRule::kCompressedTensors) rounding.arithmetic = member.dtype;
    if (format.block == 0) {
      // Engines round a fused group again at its largest scale, so a member of zeros must not bring a scale of 1.
      const float peak = member.amax > 0 ? member.amax : group_amax(group);
      rounding.tensor_scale = stored_scale(format, scale_for(peak, format.largest()));
    } else if (format.tensor_scale) {
      rounding.tensor_scale = global_scale(format, group_amax(group), format.largest(), rounding.arithmetic);
    }
  }
  return roundings;
}

std::vector<WeightRounding> round_by_least_error(const std::vector<GroupMember>& group, const Format& format) {
  WeightRounding rounding{.format = format, .candidates = all_candidates(format)};
  if (format.block == 0) {
    rounding.tensor_scale = search_tensor_scale(group, format);
  } else if (format.tensor_scale) {
    // The largest block's plain scale is put six codes under E4M3's top, so that it can be searched upwards too.
    constexpr float kLargestPlainScale = 256;
    rounding.tensor_scale =
        global_scale(format, group_amax(group), format.element.largest * kLargestPlainScale, DType::kF32);
  }
  return {group.size(), rounding};
}

Matrix rounding_errors(const QuantizedTensor& codes, ConstMatrix weights, Buffer& memory) {
  decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, memory);
  const Matrix errors = memory.matrix_like(weights);
  subtract_from(errors, weights);
  return errors;
}

SquaredSums WeightedEncoder::encode(FloatRows weights, const WeightRounding& rounding, const BlockGram& gram,
                                    QuantizedTensor& out) {
  // Few tokens leave directions unseen, in which any error would look free.
  constexpr double kDamping = 0.05;
  const Matrix values = weights_.matrix(weights.rows, weights.cols);
  widen_into(weights, values);
  WeightRounding single = rounding;
  single.candidates = {0, 1};
  SquaredSums sums = tare::encode(weights, single, out);
  std::vector<double> least(out.block_count(), std::numeric_limits<double>::infinity());
  for (; single.candidates.first < rounding.candidates.end(); ++single.candidates.first) {
    tare::encode(weights, single, tried_);
    keep_better_blocks(rounding_errors(tried_, values, decoded_), gram.view(), kDamping, tried_, least, out);
  }
  sums.error = squared_norm(rounding_errors(out, values, decoded_));
  return sums;
}

}  // namespace tare
