#include "model/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/threads.h"
#include "io/indices.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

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

std::vector<int64_t> look_up_indices(const WeightSource& source, const std::string& name, std::span<const int32_t> rows,
                                     int64_t limit) {
  const TensorInfo& table = *source.find(name);
  const int64_t row_bytes = table.bytes() / table.shape[0];
  Buffer bytes;
  bytes.resize(std::ssize(rows) * row_bytes);
  for (size_t i = 0; i < rows.size(); ++i)
    source.read_bytes(name, rows[i] * row_bytes, bytes.bytes().subspan(i * row_bytes, row_bytes));
  std::vector<int64_t> indices = widen_indices(table.dtype, bytes.bytes());
  if (std::ranges::all_of(indices, [&](int64_t index) { return index >= 0 && index < limit; })) return indices;
  throw Error({.file = table.file,
               .place = name,
               .cause = fmt::format("it holds a number outside 0 to {}", limit - 1),
               .remedy = "check that config.json and the weights are from the same model"});
}

const Linear& Weights::linear(const MatrixSpec& matrix, Range rows, DType compute) {
  const std::scoped_lock lock(mutex_);
  return loaded_.linears.try_emplace({matrix.module, rows.first}, source_, matrix, rows, compute, memory_)
      .first->second;
}

std::span<const float> Weights::values(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  if (const auto loaded = loaded_.values.find(name); loaded != loaded_.values.end()) return loaded->second;
  return loaded_.values[name] = read_vector(source_, name);
}

ConstMatrix Weights::floats(const MatrixSpec& matrix) {
  const std::scoped_lock lock(mutex_);
  const auto [entry, added] = loaded_.matrices.try_emplace(matrix.weight_name());
  const Matrix all = entry->second.device_matrix(matrix.rows, matrix.cols);
  if (!added) return all;
  for (const Range band : matrix.bands()) {
    if (source_.is_quantized(matrix)) {
      source_.read_codes(matrix, band, memory_.codes, memory_.staging);
      const auto scale = static_cast<float>(memory_.codes.tensor_scale);
      widen_into(decode(memory_.codes, scale, DType::kF32, memory_.staging), all.with_rows(band));
    } else {
      read_rows(matrix, band.first, all.with_rows(band));
    }
  }
  if (source_.is_quantized(matrix)) {
    if (const std::vector<float> before = source_.read_scales(matrix).pre_quant_scale; !before.empty())
      scale_columns(all, before, all);
  }
  return all;
}

void Weights::read_rows(const MatrixSpec& table, int64_t first, Matrix out) const {
  Buffer stored;
  widen_finite(table, source_.read_rows(table, {first, out.rows}, stored), out);
}

void Weights::look_up(const MatrixSpec& table, const std::vector<int64_t>& rows, Matrix out) const {
  fill_from_host(out, [&](Matrix own) {
    parallel_for(own.rows, 4, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) read_rows(table, rows[i], own.with_rows({i, 1}));
    });
  });
}

void Weights::widen_finite(const MatrixSpec& table, FloatRows stored, Matrix out) const {
  if (!std::isfinite(amax(stored))) refuse_non_finite(*source_.find(table.weight_name()));
  widen_into(stored, out);
}

void Weights::release() {
  if (keeping_) return;
  loaded_ = {};
  memory_.packed.reset();
}

void Weights::keep_loads(bool keep) {
  if (std::exchange(keeping_, keep) == keep) return;
  std::swap(loaded_, other_loaded_);
  std::swap(memory_.packed, other_arena_);
}

}  // namespace tare
