#include "layouts/stored_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/sizes.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {

const PackedLinear* StoredWeights::packed_linear(const MatrixSpec& matrix) const {
  const auto linear = packed_.linears.find(matrix.module);
  return linear != packed_.linears.end() ? linear->second.get() : nullptr;
}

FloatRows StoredWeights::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  const TensorInfo& tensor = *floats_.find(matrix.weight_name());
  const int64_t element = dtype_bytes(tensor.dtype);
  const int64_t first = rows.first * matrix.cols * element;
  const int64_t bytes = rows.count * matrix.cols * element;
  if (matrix.transposed) {
    expect(rows.count == matrix.expert_rows() && rows.first % rows.count == 0);
    // The stored rows pass through the end of the buffer in strips, so that no second copy of the matrix is held.
    const int64_t stored_row = rows.count * element;
    const int64_t strip_rows = std::min(matrix.cols, round_up(divide_up(kMiB, stored_row), 64));
    const std::span<std::byte> memory = buffer.resize(bytes + (strip_rows * stored_row));
    for (const Range strip : cut(matrix.cols, strip_rows)) {
      floats_.read(tensor.name, first + (strip.first * stored_row), memory.subspan(bytes, strip.count * stored_row));
      transpose(&memory[bytes], strip.count, rows.count, element, &memory[strip.first * element], matrix.cols);
    }
  } else {
    floats_.read(tensor.name, first, buffer.resize(bytes));
  }
  return {tensor.dtype, buffer.resize(bytes).data(), rows.count, matrix.cols};
}

const Scheme* StoredWeights::scheme_of(const MatrixSpec& matrix) const {
  if (const auto how = executions_.find(matrix.module); how != executions_.end()) return &how->second.scheme;
  const PackedLinear* linear = packed_linear(matrix);
  return linear != nullptr && linear->runs_from_codes() ? &linear->scheme : nullptr;
}

void StoredWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const {
  packed_linear(matrix)->read_codes(rows, codes);
  const auto how = executions_.find(matrix.module);
  if (how == executions_.end() || !how->second.weights) return;
  const FloatRows values = decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, scratch);
  encode(values, {.format = how->second.weights->format, .tensor_scale = how->second.weights->scale}, codes);
}

std::optional<CacheRounding> StoredWeights::cache_rounding(const CacheSpec& cache) const {
  const auto rounding = caches_.find(cache.keys);
  return rounding != caches_.end() ? std::optional(rounding->second) : std::nullopt;
}

}  // namespace tare
