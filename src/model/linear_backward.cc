#include "model/linear_backward.h"

#include "kernels/backward_products.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/gradients.h"
#include "kernels/matmul.h"
#include "kernels/rounding.h"

namespace tare {

int64_t first_scale_of(const MatrixSpec& matrix, const Format& format, int64_t row) {
  const int64_t height = matrix.expert_rows();
  return ((row / height * format.blocks_down(height)) + format.blocks_down(row % height)) *
         format.blocks_across(matrix.cols);
}

FloatRows LinearBackward::read(const Product& product, Range band, DType dtype) {
  if (!product.source.is_quantized(product.matrix))
    return to_device(product.source.read_rows(product.matrix, band, stored_), weights_);
  product.source.read_codes(product.matrix, band, codes_, stored_);
  const bool has_gpu = current_device() != nullptr;
  if (has_gpu) moved_codes_.assign(codes_, {0, band.count}, current_device());
  return decode(has_gpu ? moved_codes_ : codes_, static_cast<float>(codes_.tensor_scale), dtype, weights_);
}

// Every weight of a block is proportional to its scale.
void LinearBackward::add_scale_gradients(ConstMatrix weights, FloatRows gradient, FloatRows prepared, float input_scale,
                                         std::span<float> sums) {
  const Format& format = codes_.format;
  expect(codes_.groups.empty());
  const Matrix by_weights = by_weights_[0].matrix_like(weights);
  const Matrix by_scales =
      by_weights_[1].device_matrix(format.blocks_down(weights.rows), format.blocks_across(weights.cols));
  multiply_transposed(gradient, prepared, by_weights, packed_);
  set_to_zero(by_scales);
  add_block_products(by_weights, weights, format.block_rows, format.block_cols(weights.cols), by_scales);
  add_scaled(to_host(by_scales, by_weights_[2]), input_scale, {sums.data(), by_scales.rows, by_scales.cols});
}

void LinearBackward::add(const Product& product, Matrix sums, FloatRows prepared, std::span<float> scale_sums) {
  const MatrixSpec& matrix = product.matrix;
  const DType operands = operand_type(product.compute);
  const Scheme* scheme = product.source.scheme_of(matrix);
  const LinearScales scales = scheme != nullptr ? product.source.read_scales(matrix) : LinearScales();
  const bool is_pre_scaled = !scales.pre_quant_scale.empty();
  const Matrix by_inputs = is_pre_scaled ? unscaled_.matrix_like(sums) : sums;
  if (is_pre_scaled) set_to_zero(by_inputs);
  for (const Range band : matrix.bands_within(product.rows)) {
    const FloatRows weights = read(product, band, scale_sums.empty() ? operands : DType::kF32);
    const FloatRows gradient =
        convert(product.gradient.with_cols({band.first - product.rows.first, band.count}), operands, gradient_);
    add_product(gradient, convert(weights, operands, operand_), by_inputs, packed_);
    if (scheme == nullptr || scale_sums.empty()) continue;
    add_scale_gradients(as_matrix(weights), gradient, prepared, scheme->inputs ? static_cast<float>(scales.input) : 1,
                        scale_sums.subspan(first_scale_of(matrix, scheme->weights, band.first)));
  }
  if (!is_pre_scaled) return;
  scale_columns(by_inputs, scales.pre_quant_scale, by_inputs);
  add_into(by_inputs, sums);
}

int64_t LinearBackward::memory(const MatrixSpec& matrix, int64_t tokens) {
  const int64_t rows = matrix.bands()[0].count;
  return ((4 * rows * matrix.cols) + (2 * tokens * (rows + matrix.cols))) * dtype_bytes(DType::kF32);
}

}  // namespace tare
