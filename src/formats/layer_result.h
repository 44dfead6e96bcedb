// The output of quantization, in a form that is independent of any layout.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "formats/quantized_tensor.h"
#include "formats/weight_source.h"

namespace tare {

// A layer's results are passed on in parts, as each is ready, so that memory follows a band of rows and not the layer.
// A part points into memory that is reused once the sink returns.
struct LayerResult {
  struct Band {
    const MatrixSpec* matrix;
    int64_t first_row;
    const QuantizedTensor* codes;
  };
  struct Scales {
    const MatrixSpec* matrix;
    LinearScales values;
  };
  struct CacheScales {
    const CacheSpec* cache;
    float keys;
    float values;
  };
  // A part of a tensor that is not quantized.
  struct Bytes {
    const TensorInfo* tensor;
    int64_t offset;
    std::span<const std::byte> bytes;
  };

  std::vector<Band> weights;
  std::vector<Scales> linear_scales;
  std::vector<CacheScales> cache_scales;
  std::vector<Bytes> kept;
};

using ResultSink = std::function<void(const LayerResult&)>;

}  // namespace tare
