// Multiplies by stored weights, quantized or not, as an engine would.
#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/buffer.h"
#include "formats/weight_source.h"
#include "kernels/compact_matrix.h"
#include "kernels/device_matrix.h"
#include "kernels/matmul.h"

namespace tare {

struct LinearMemory {
  bool compact = false;  // Weights stay as small as they are stored. Otherwise they are decoded once, as they load.
  Arena packed;          // Resetting this invalidates the linears that were made with it.
  // These are used only while loading.
  QuantizedTensor codes;
  Buffer staging;
  Buffer converted;
};

// A product with a stored matrix, or with some of its rows, on the current device.
//
// Quantized weights and inputs are multiplied without their tensor scales, which are applied to the result. What is
// left is exact in BF16, unless it has block scales that are floats.
class Linear {
 public:
  // `compute` is the type that products are taken in.
  Linear(const WeightSource& source, const MatrixSpec& matrix, Range rows, DType compute, LinearMemory& memory);

  // Returns the bytes that the matrix takes of the arena if LinearMemory::compact is set.
  static int64_t compact_memory(const WeightSource& source, const MatrixSpec& matrix, DType compute);

  // Rounds and converts an input. The result serves every linear for which takes_same_input is true.
  FloatRows prepare(ConstMatrix in, Buffer& rounded, Buffer& converted) const;
  bool takes_same_input(const Linear& other) const { return input_ == other.input_ && before_ == other.before_; }

  void multiply(FloatRows prepared, std::span<const float> bias, Matrix out) const;

 private:
  // These return false if a weight is not finite.
  bool load_on_host(const WeightSource& source, const MatrixSpec& matrix, Range rows, LinearMemory& memory);
  bool load_on_device(const WeightSource& source, const MatrixSpec& matrix, Range rows, LinearMemory& memory);
  void add_packed(FloatRows weights, Arena& arena);

  DType compute_;
  DType operands_ = operand_type(compute_);
  std::optional<RuntimeRounding> input_;
  std::vector<float> before_;
  float weight_scale_ = 1;
  std::vector<std::variant<PackedMatrix, CompactMatrix, DeviceMatrix>> bands_;
};

}  // namespace tare
