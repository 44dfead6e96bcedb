// Matrix products in BF16, F32 or I16, which is called the compute type. Results are always F32.
#pragma once

#include <vector>

#include "base/arena.h"
#include "base/matrix.h"

namespace tare {

// Whether the processor multiplies BF16 itself. Elsewhere F32 is faster, and BF16 may not run at all.
bool has_fast_bf16();
// Whether it has AMX, and the system lets this process use it.
bool has_amx();
// Whether I16 is its fastest type, as it is with AVX2 and nothing later.
bool has_fast_int16();

// Returns the type in which a product takes its operands. Only the product itself can round them to I16.
inline DType operand_type(DType compute) { return compute == DType::kI16 ? DType::kF32 : compute; }

inline ConstMatrix as_matrix(FloatRows f32) { return {reinterpret_cast<const float*>(f32.data), f32.rows, f32.cols}; }

// Weights [outputs, inputs], reordered once into the layout that products read fastest.
class PackedMatrix {
 public:
  // The packed weights are valid until the arena is reset.
  PackedMatrix(FloatRows weights, DType compute, Arena& arena);

  int64_t outputs() const { return outputs_; }

  // Adds more outputs, so that a matrix that is read in bands is multiplied in one parallel loop.
  bool can_grow() const { return outputs_ % kPanelOutputs == 0; }
  void append(FloatRows weights, Arena& arena);

  // out = in x transposed weights. `in` has the weights' type.
  void multiply(FloatRows in, Matrix out) const;

 private:
  static constexpr int64_t kPanelOutputs = 64;

  void multiply_in_int16(ConstMatrix in, Matrix out) const;

  DType compute_;
  int64_t inputs_;
  int64_t outputs_ = 0;
  std::vector<std::byte*> panels_;  // Each holds kPanelOutputs outputs.
};

}  // namespace tare
