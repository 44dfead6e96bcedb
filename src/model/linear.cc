#include "model/linear.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/int16_product.h"
#include "kernels/rounding.h"
#include "kernels/rows.h"

namespace tare {

namespace {

bool can_stay_as_stored(const WeightSource& source, const MatrixSpec& matrix, DType compute) {
  if (const Scheme* scheme = source.scheme_of(matrix)) return CompactMatrix::takes(scheme->weights, matrix.cols);
  // Floats that are packed as I16 take no more room, and multiply faster.
  return compute != DType::kI16 && CompactMatrix::takes(source.find(matrix.weight_name())->dtype, matrix.cols);
}

}  // namespace

int64_t Linear::compact_memory(const WeightSource& source, const MatrixSpec& matrix, DType compute) {
  const int64_t rows = matrix.rows / matrix.expert_rows() * round_up(matrix.expert_rows(), 64);
  if (!can_stay_as_stored(source, matrix, compute)) {
    return compute == DType::kI16 ? int16_operand_bytes(matrix.cols, rows)
                                  : rows * round_up(matrix.cols, 32) * dtype_bytes(compute);
  }
  const Scheme* scheme = source.scheme_of(matrix);
  return scheme != nullptr ? CompactMatrix::memory(scheme->weights, rows, matrix.cols) : 2 * rows * matrix.cols;
}

Linear::Linear(const WeightSource& source, const MatrixSpec& matrix, Range rows, DType compute, LinearMemory& memory)
    : compute_(compute) {
  if (const Scheme* scheme = source.scheme_of(matrix)) {
    LinearScales scales = source.read_scales(matrix);
    if (scheme->inputs) input_ = {*scheme->inputs, static_cast<float>(scales.input)};
    before_ = std::move(scales.pre_quant_scale);
  }
  const auto load = current_device() != nullptr ? &Linear::load_on_device : &Linear::load_on_host;
  if (!(this->*load)(source, matrix, rows, memory)) refuse_non_finite(*source.find(matrix.weight_name()));
}

bool Linear::load_on_device(const WeightSource& source, const MatrixSpec& matrix, Range rows, LinearMemory& memory) {
  DeviceMatrix weights(rows.count, compute_, memory.compact);
  for (const Range band : matrix.bands_within(rows)) {
    if (source.is_quantized(matrix)) {
      source.read_codes(matrix, band, memory.codes, memory.staging);
      weight_scale_ = static_cast<float>(memory.codes.tensor_scale);
      weights.append(memory.codes);
    } else {
      weights.append(source.read_rows(matrix, band, memory.staging));
    }
  }
  return std::get<DeviceMatrix>(bands_.emplace_back(std::move(weights))).finish();
}

bool Linear::load_on_host(const WeightSource& source, const MatrixSpec& matrix, Range rows, LinearMemory& memory) {
  auto& [compact, packed, codes, staging, converted] = memory;
  const bool as_stored = compact && can_stay_as_stored(source, matrix, compute_);
  for (const Range band : matrix.bands_within(rows)) {
    FloatRows weights;
    if (source.is_quantized(matrix)) {
      source.read_codes(matrix, band, codes, staging);
      weight_scale_ = static_cast<float>(codes.tensor_scale);
      weights = decode(codes, 1, operands_, staging);
    } else {
      weights = source.read_rows(matrix, band, staging);
      if (!as_stored) weights = convert(weights, operands_, converted);
    }
    if (!std::isfinite(amax(weights))) return false;
    if (!as_stored || (source.is_quantized(matrix) && !codes.groups.empty())) {
      add_packed(weights, packed);
    } else {
      bands_.emplace_back(source.is_quantized(matrix) ? CompactMatrix(codes, packed) : CompactMatrix(weights, packed));
    }
  }
  return true;
}

void Linear::add_packed(FloatRows weights, Arena& arena) {
  PackedMatrix* last = bands_.empty() ? nullptr : std::get_if<PackedMatrix>(&bands_.back());
  if (last != nullptr && last->can_grow()) return last->append(weights, arena);
  bands_.emplace_back(PackedMatrix(weights, compute_, arena));
}

FloatRows Linear::prepare(ConstMatrix in, Buffer& rounded, Buffer& converted) const {
  if (!input_ && before_.empty()) return convert(in, operands_, converted);
  const auto round_into = [&](ConstMatrix rows, Matrix values) {
    if (!before_.empty()) scale_columns(rows, before_, values);
    if (input_) round_values(before_.empty() ? rows : ConstMatrix(values), *input_, 1, values);
  };
  const bool needs_all_rows = input_ && input_->format.block == 0 && !input_->format.tensor_scale;
  if (operands_ == DType::kF32 || needs_all_rows || device_of(in.data) != nullptr) {
    const Matrix values = rounded.matrix_like(in);
    round_into(in, values);
    return convert(values, operands_, converted);
  }
  // A few rows at a time stay in the core's cache from one step to the next.
  const int64_t row_bytes = in.cols * dtype_bytes(operands_);
  std::byte* out = converted.resize(in.rows * row_bytes).data();
  parallel_for(in.rows, std::max<int64_t>(16 * kKiB / in.cols, 1), [&](int64_t begin, int64_t end) {
    thread_local Buffer memory;
    const Matrix values = memory.matrix(end - begin, in.cols);
    copy_into(in.with_rows({begin, values.rows}), values);
    round_into(values, values);
    convert_into(as_rows(values.data, values.rows, values.cols), operands_, out + (begin * row_bytes));
  });
  return {operands_, out, in.rows, in.cols};
}

void Linear::multiply(FloatRows prepared, std::span<const float> bias, Matrix out) const {
  int64_t first = 0;
  const auto multiply_band = [&](const auto& band) {
    band.multiply(prepared, out.with_cols({first, band.outputs()}));
    first += band.outputs();
  };
  for (const auto& band : bands_) std::visit(multiply_band, band);
  scale_and_shift(out, weight_scale_ * (input_ ? input_->scale : 1), bias);
}

}  // namespace tare
