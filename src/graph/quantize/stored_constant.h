// A graph's constants as codes and scales.
#pragma once

#include "formats/quantized_tensor.h"
#include "graph/onnx/linear.h"
#include "kernels/affine.h"

namespace tare {

struct TensorGrid {
  ElementType type;
  AffineGrid grid;

  bool operator==(const TensorGrid&) const = default;
};

// How weights with one scale for each output channel are rounded.
struct RowFormat {
  ElementType type = ElementType::kS8;
  // Without VNNI, x86-64 multiplies U8 by S8 with VPMADDUBSW, which adds each two neighbouring products in 16 bits and
  // saturates. That cannot happen if the sum of the two weights' codes is at most 128 in size, which this ensures.
  bool limits_pairs = false;

  auto operator<=>(const RowFormat&) const = default;
};

struct StoredConstant {
  Tensor codes;  // The type is kF32 for a constant that is changed but not quantized, such as a corrected bias.
  std::vector<float> scales;  // There is one scale, or one for each index along `axis`, or one for each block.
  int64_t axis = 0;
  int32_t zero = 0;
  Tensor values;  // These are the dequantized codes.
  bool limits_pairs = false;
  // Only MatMulNBits' weights have these. Their codes and zero points are packed as it takes them.
  std::optional<Format> blocks;
  Tensor zeros;
};

using SharedConstant = std::shared_ptr<const StoredConstant>;

inline constexpr Format kInt8Rows{.element = kInt8, .block = kWholeRow};

inline bool is_signed(ElementType type) { return type == ElementType::kS8 || type == ElementType::kS16; }

// Returns the constant with its tensors where the model keeps its own.
SharedConstant kept_with(const OnnxModel& model, const SharedConstant& stored);

SharedConstant store_whole(const Tensor& values, const TensorGrid& on);

// `matrix` is the linear's, or stands in for it. With `searches`, 8-bit scales are those of the least squared error.
std::vector<float> row_scales(const WeightedNode& linear, const Tensor& matrix, RowFormat format, bool searches);
// Weights are symmetric in any type; an unsigned one has its zero point in the middle.
SharedConstant store_rows(const WeightedNode& linear, const Tensor& matrix, RowFormat format,
                          std::vector<float> scales);

// Whether any pair breaks RowFormat's limit. The linear's weights are S8 codes, as floats.
bool can_saturate(const WeightedNode& codes);

SharedConstant store_blocks(const WeightedNode& linear, const QuantizedTensor& codes);
Tensor decoded_matrix(const QuantizedTensor& codes);

}  // namespace tare
