// Runs the calibration samples through a graph, and collects the range and the histogram of each float tensor.
#pragma once

#include "graph/onnx/shape_tensors.h"
#include "graph/quantize/context.h"
#include "graph/quantize/split_ranges.h"
#include "graph/quantize/stored_constant.h"
#include "methods/ranges.h"

namespace tare {

class GraphCalibration {
 public:
  // Makes one pass over the samples, for each tensor's minimum and maximum. NaN in an output is an Error.
  explicit GraphCalibration(const GraphContext& context);

  // Makes a second pass, for those of the tensors that have no histogram yet.
  void add_histograms(const std::vector<std::string>& tensors);

  bool was_seen(const std::string& tensor) const { return seen_.contains(tensor); }  // Only F32 tensors are recorded.
  // Whether the tensor is an attention mask, carries one, or was always 0. Such a tensor is not quantized.
  bool has_no_range(const std::string& tensor) const { return unquantizable_.contains(tensor); }
  // Whether it comes from integers and constants alone, as positions and sizes do. It is quantized only for a product.
  bool is_exact(const std::string& tensor) const { return exact_.contains(tensor); }
  const ValueRange& extent(const std::string& tensor) const { return seen_.at(tensor); }
  const std::vector<std::string>& masks() const { return masks_; }
  const ShapeTensors& shape_tensors() const { return shape_tensors_; }
  const SplitRanges& split_ranges() const { return split_ranges_; }

  // Returns the clipping range that the rule chooses, or the whole extent if the tensor has no histogram.
  ValueRange range(const std::string& tensor, RangeRule rule, ElementType type);

 private:
  void find_masks(const SplitRanges::Extents& constants);
  void find_exact();

  const GraphContext& context_;
  ShapeTensors shape_tensors_;
  SplitRanges split_ranges_;
  std::unordered_map<std::string, ValueRange> seen_;
  std::unordered_map<std::string, Histogram> histograms_;
  std::unordered_set<std::string> unquantizable_;
  std::unordered_set<std::string> exact_;
  std::vector<std::string> masks_;
  std::map<std::tuple<std::string, RangeRule, ElementType>, ValueRange> ranges_;
};

inline constexpr float kMaskFill = -9000;  // BERT masks with -10000, and others with less.

inline ValueRange hull(const ValueRange& first, const ValueRange& second) {
  return {std::min(first.low, second.low), std::max(first.high, second.high), first.has_nan || second.has_nan};
}

// Whether it holds infinity, or a value that stands for it.
inline bool is_unbounded(const ValueRange& extent) {
  return extent.has_nan || extent.low < -1e30F || extent.high > 1e30F;
}

}  // namespace tare
