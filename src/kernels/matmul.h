// Matrix products, on oneDNN. Operands are BF16 or F32; sums and results are always F32.
#pragma once

#include "base/arena.h"
#include "base/matrix.h"

namespace tare {

// Whether the processor multiplies BF16 itself. Elsewhere F32 is faster, and BF16 may not run at all.
bool has_fast_bf16();

// Weights [outputs, inputs], reordered once into the layout that products read fastest.
class PackedMatrix {
 public:
  // The packed weights are valid until the arena is reset.
  PackedMatrix(FloatRows weights, Arena& arena);

  int64_t outputs() const { return outputs_; }

  // out = in x transposed weights. `in` has the weights' type.
  void multiply(FloatRows in, Matrix out) const;

 private:
  DType dtype_;
  int64_t outputs_;
  int64_t inputs_;
  std::byte* packed_;
};

// out = in x weights, which are [inputs, outputs] and of the type of `in`.
void multiply_unpacked(FloatRows in, FloatRows weights, Matrix out);

}  // namespace tare
