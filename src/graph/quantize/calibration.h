// What the samples show of each float tensor.
#pragma once

#include "graph/onnx/shape_tensors.h"
#include "graph/quantize/split_ranges.h"
#include "graph/quantize/workbench.h"
#include "methods/ranges.h"

namespace tare {

class GraphCalibration {
 public:
  // One pass, for the extents. NaN is an Error.
  explicit GraphCalibration(const Workbench& bench);

  // A second pass, for those of the tensors that have no histogram yet.
  void add_histograms(const std::vector<std::string>& tensors);

  bool was_seen(const std::string& tensor) const { return seen_.contains(tensor); }  // As F32.
  // A mask, or what carries one, or a tensor that was never anything but 0: it gets no scale.
  bool has_no_range(const std::string& tensor) const { return unranged_.contains(tensor); }
  // Made from whole numbers and constants alone, as positions and sizes are. It is rounded only for a product.
  bool is_exact(const std::string& tensor) const { return exact_.contains(tensor); }
  const ValueRange& extent(const std::string& tensor) const { return seen_.at(tensor); }
  const std::vector<std::string>& masks() const { return masks_; }
  const Steering& steering() const { return steering_; }
  const Parts& parts() const { return parts_; }

  // Its extent, if it has no histogram.
  ValueRange range(const std::string& tensor, RangeRule rule, ElementType type);

 private:
  void find_masks(const Parts::Extents& constants);
  void find_exact();

  const Workbench& bench_;
  Steering steering_;
  Parts parts_;
  std::unordered_map<std::string, ValueRange> seen_;
  std::unordered_map<std::string, Histogram> histograms_;
  std::unordered_set<std::string> unranged_;
  std::unordered_set<std::string> exact_;
  std::vector<std::string> masks_;
  std::map<std::tuple<std::string, RangeRule, ElementType>, ValueRange> ranges_;
};

inline bool is_signed(ElementType type) { return type == ElementType::kS8 || type == ElementType::kS16; }

inline ValueRange hull(const ValueRange& first, const ValueRange& second) {
  return {std::min(first.low, second.low), std::max(first.high, second.high), first.has_nan || second.has_nan};
}

// Whether it holds infinity, or a value that stands for it.
inline bool is_unbounded(const ValueRange& extent) {
  return extent.has_nan || extent.low < -1e30F || extent.high > 1e30F;
}

}  // namespace tare
