#include "layouts/part.h"

#include <utility>

namespace tare {

Grid grid_of(const Part& part, const Format& format, int64_t rows, int64_t cols) {
  const Packing& packing = part.packing;
  Grid grid{.rows = rows, .cols = cols, .word_bytes = dtype_bytes(part.tensor.dtype)};
  if (part.content != Content::kCodes) {
    grid.rows = format.blocks_down(rows);
    grid.cols = format.blocks_across(cols);
  }
  const int word_bits = dtype_bits(part.tensor.dtype);
  const int bits = packing.bits > 0 ? packing.bits : word_bits;
  grid.per_word = word_bits / bits;
  grid.word_rows = packing.across_rows ? divide_up(grid.rows * bits, word_bits) : grid.rows;
  grid.word_cols = round_up(packing.across_rows ? grid.cols : divide_up(grid.cols * bits, word_bits), packing.pad);
  return grid;
}

Part LinearForm::grid(Content content, std::string name, DType dtype, const Packing& packing) const {
  Part part{content, {std::move(name), dtype}, packing};
  const Grid words = grid_of(part, scheme.weights, matrix.expert_rows(), matrix.cols);
  Shape& shape = part.tensor.shape;
  shape = packing.transposed ? Shape{words.word_cols, words.word_rows} : Shape{words.word_rows, words.word_cols};
  if (matrix.stacked > 0) shape.insert(shape.begin(), matrix.stacked);
  return part;
}

Part LinearForm::codes_as_weight(Packing packing) const {
  const Element& element = scheme.weights.element;
  if (packing.bits == 0) packing.bits = element.bits;
  packing.transposed = matrix.transposed;
  const DType whole = element.integer ? DType::kI8 : DType::kF8E4M3;
  return grid(Content::kCodes, matrix.weight_name(), packing.bits == 8 ? whole : DType::kU8, packing);
}

Part LinearForm::scales(std::string_view companion, const Packing& packing) const {
  const DType dtype = scheme.weights.scale;
  return grid(Content::kScales, matrix.name(companion), dtype == DType::kF8E8M0 ? DType::kU8 : dtype, packing);
}

Part LinearForm::list(Content content, std::string_view companion, DType dtype, Shape shape) const {
  return {content, {matrix.name(companion), dtype, std::move(shape)}};
}

}  // namespace tare
