// Matrix products with weights that stay quantized in memory, for generation.
#pragma once

#include <cstdint>

#include "base/arena.h"
#include "base/matrix.h"
#include "formats/quantized_tensor.h"

namespace tare {

// Weights [outputs, inputs] that stay as small as they are stored, and are decoded inside each product.
//
// The weights lie in panels of kPanelOutputs outputs. A panel is [step][output] words of 32 bits, each with the codes
// of consecutive inputs, the first in its low bits. Its scales, zero points and minima are [block][output].
class CompactMatrix {
 public:
  static constexpr int64_t kPanelOutputs = 32;

  enum class Code : uint8_t { kNibble, kInt8, kE4M3, kBf16, kF16 };

  struct Panels {
    Code code;
    Element element;  // This says what 4-bit codes stand for.
    int64_t outputs;
    int64_t inputs;
    int64_t block;  // This many inputs share a scale. Without scales, it is all of them.
    int32_t* words;
    DType scale_type = DType::kF32;
    std::byte* scales = nullptr;
    int8_t* zeros = nullptr;
    float* minima = nullptr;  // Each is the value of a code of 0.
  };

  static bool takes(const Format& format, int64_t inputs);
  static bool takes(DType dtype, int64_t inputs) { return dtype_bits(dtype) == 16 && inputs % 2 == 0; }
  static int64_t memory(const Format& format, int64_t outputs, int64_t inputs);

  // The panels are valid until the arena is reset. The caller applies any tensor scale.
  CompactMatrix(const QuantizedTensor& weights, Arena& arena);
  CompactMatrix(FloatRows weights, Arena& arena);

  int64_t outputs() const { return panels_.outputs; }

  // out = in x transposed weights. `in` is BF16 or F32; many rows are multiplied in that type, and a few in F32.
  void multiply(FloatRows in, Matrix out) const;

 private:
  Panels panels_;
};

}  // namespace tare
