// The backward pass of a Linear. It reads the weights again, a band at a time, and keeps none.
#pragma once

#include <array>
#include <span>

#include "formats/weight_source.h"

namespace tare {

// Returns the place of a row's first block scale among those of its matrix. The row after the last gives their number.
int64_t first_scale_of(const MatrixSpec& matrix, const Format& format, int64_t row);

class LinearBackward {
 public:
  // `gradient` is the loss's by the outputs of these rows of the matrix.
  struct Product {
    const WeightSource& source;
    const MatrixSpec& matrix;
    Range rows;
    DType compute;
    ConstMatrix gradient;
  };

  // Adds the gradient by the inputs to `sums`. Unless `scale_sums` is empty, it also adds those by the logarithms of
  // the block scales, for which it needs the inputs as Linear::prepare() gave them.
  void add(const Product& product, Matrix sums, FloatRows prepared = {}, std::span<float> scale_sums = {});

  // Bounds the bytes that it holds.
  static int64_t memory(const MatrixSpec& matrix, int64_t tokens);

 private:
  FloatRows read(const Product& product, Range band, DType dtype);
  void add_scale_gradients(ConstMatrix weights, FloatRows gradient, FloatRows prepared, float input_scale,
                           std::span<float> sums);

  QuantizedTensor codes_;
  QuantizedTensor moved_codes_;
  Buffer stored_;
  Buffer weights_;
  Buffer operand_;
  Buffer gradient_;
  Buffer packed_;
  Buffer unscaled_;
  std::array<Buffer, 3> by_weights_;
};

}  // namespace tare
