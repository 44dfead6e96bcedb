#include "model/weights.h"

#include <cmath>

#include "kernels/convert.h"

namespace tare {

std::vector<float> read_vector(const WeightSource& source, const std::string& name) {
  const TensorInfo& tensor = *source.find(name);
  Buffer bytes;
  source.read_bytes(name, 0, bytes.resize(tensor.bytes()));
  const FloatRows stored{tensor.dtype, bytes.bytes().data(), 1, element_count(tensor.shape)};
  if (!std::isfinite(amax(stored))) refuse_non_finite(tensor);
  std::vector<float> values(stored.cols);
  widen_into(stored, {values.data(), 1, stored.cols});
  return values;
}

const Linear& Weights::linear(const MatrixSpec& matrix, Range rows, DType compute) {
  return linears_.try_emplace({matrix.module, rows.first}, source_, matrix, rows, compute, memory_).first->second;
}

std::span<const float> Weights::values(const std::string& name) {
  if (const auto loaded = values_.find(name); loaded != values_.end()) return loaded->second;
  return values_[name] = read_vector(source_, name);
}

void Weights::read_rows(const MatrixSpec& table, int64_t first, Matrix out) {
  const FloatRows stored = source_.read_rows(table, {first, out.rows}, memory_.staging);
  if (!std::isfinite(amax(stored))) refuse_non_finite(*source_.find(table.weight_name()));
  widen_into(stored, out);
}

void Weights::release() {
  linears_.clear();
  values_.clear();
  memory_.packed.reset();
}

}  // namespace tare
