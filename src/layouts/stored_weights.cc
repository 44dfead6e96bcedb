#include "layouts/stored_weights.h"

#include "base/error.h"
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
  const std::span<std::byte> out = buffer.resize(rows.count * matrix.cols * element);
  if (matrix.transposed) {
    expect(rows.count == matrix.expert_rows() && rows.first % rows.count == 0);
    floats_.read(tensor.name, first, unturned_.resize(std::ssize(out)));
    transpose(unturned_.bytes().data(), matrix.cols, rows.count, element, out.data());
  } else {
    floats_.read(tensor.name, first, out);
  }
  return {tensor.dtype, out.data(), rows.count, matrix.cols};
}

const Scheme* StoredWeights::scheme_of(const MatrixSpec& matrix) const {
  if (const auto how = executions_.find(matrix.module); how != executions_.end()) return &how->second.scheme;
  const PackedLinear* linear = packed_linear(matrix);
  return linear != nullptr ? &linear->scheme : nullptr;
}

void StoredWeights::read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes) const {
  packed_linear(matrix)->read_codes(rows, codes);
  const auto how = executions_.find(matrix.module);
  if (how == executions_.end()) return;
  if (const std::optional<RuntimeRounding>& again = how->second.weights) {
    const FloatRows values = decode(codes, static_cast<float>(codes.tensor_scale), DType::kF32, decoded_);
    encode(values, {.format = again->format, .tensor_scale = again->scale}, codes);
  }
}

std::optional<CacheRounding> StoredWeights::cache_rounding(const CacheSpec& cache) const {
  const auto rounding = caches_.find(cache.keys);
  return rounding != caches_.end() ? std::optional(rounding->second) : std::nullopt;
}

}  // namespace tare
