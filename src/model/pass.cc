#include "model/pass.h"

#include <cmath>

#include "base/error.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "kernels/rows.h"
#include "model/tape.h"

namespace tare {

void Pass::note_product(const MatrixSpec& matrix, Range rows, DType compute, ConstMatrix in, FloatRows prepared,
                        Matrix out) {
  tape_->note([=, this, tape = tape_] {
    backward_.add({weights_.source(), matrix, rows, compute, tape->gradient(out)}, tape->gradient(in), prepared,
                  tape->sums_of(matrix.weight_name()));
    set_to_zero(tape->gradient(out));
  });
}

void Pass::project(const Site& site, ConstMatrix in, std::initializer_list<Matrix> outs) {
  expect(outs.size() == site.linears.size());
  if (observer_ != nullptr) observer_->see_input(site, in);
  // A router's logits are compared, and rounding them would change the choice.
  const DType compute = site.role == Role::kRouter ? DType::kF32 : weights_.compute();
  const Linear* previous = nullptr;
  FloatRows prepared;
  const Matrix* out = outs.begin();
  for (const MatrixSpec& matrix : site.linears) {
    const Linear& linear = weights_.linear(matrix, {0, matrix.rows}, compute);
    if (previous == nullptr || !linear.takes_same_input(*previous)) {
      prepared = linear.prepare(in, rounded_input_, converted_input_);
      if (tape_ != nullptr) prepared = tape_->copy_of(prepared);
    }
    if (tape_ != nullptr) note_product(matrix, {0, matrix.rows}, compute, in, prepared, *out);
    linear.multiply(prepared, site.bias ? weights_.values(matrix.name("bias")) : std::span<const float>(), *out++);
    previous = &linear;
  }
}

void Pass::project_expert(const Site& site, int64_t expert, ConstMatrix in, Matrix out) {
  if (observer_ != nullptr) observer_->see_input(site, in);
  const MatrixSpec& matrix = site.linears[0];
  const Range rows{expert * out.cols, out.cols};
  const Linear& linear = weights_.linear(matrix, rows, weights_.compute());
  const FloatRows prepared = linear.prepare(in, rounded_input_, converted_input_);
  if (tape_ != nullptr) note_product(matrix, rows, weights_.compute(), in, tape_->copy_of(prepared), out);
  linear.multiply(
      prepared,
      site.bias ? weights_.values(matrix.name("bias")).subspan(rows.first, rows.count) : std::span<const float>(), out);
}

void Pass::record_routed(const std::string& experts_module, int64_t expert, int64_t tokens) {
  if (observer_ != nullptr) observer_->see_routed(experts_module, expert, tokens);
}

void Pass::require_finite(ConstMatrix outputs, const std::string& place) const {
  if (std::isfinite(amax(outputs))) return;
  throw Error({.file = weights_.source().folder(),
               .place = place,
               .cause = "its outputs are NaN or infinite on this text",
               .remedy = "check the weights here and the values in config.json"});
}

void Pass::cache(const CacheSpec& cache, Matrix keys, Matrix values) {
  if (observer_ != nullptr) observer_->see_cache(cache, keys, values);
  const std::optional<CacheRounding> rounding = weights_.source().cache_rounding(cache);
  if (!rounding) return;
  round_values(keys, rounding->keys, rounding->keys.scale, keys);
  round_values(values, rounding->values, rounding->values.scale, values);
}

void Pass::query(const CacheSpec& cache, Matrix queries) {
  const std::optional<CacheRounding> rounding = weights_.source().cache_rounding(cache);
  if (rounding && rounding->queries) round_values(queries, *rounding->queries, rounding->queries->scale, queries);
}

Matrix Pass::Scratch::matrix(int64_t rows, int64_t cols) {
  return pass_.tape_ != nullptr ? pass_.tape_->matrix(rows, cols) : buffer().device_matrix(rows, cols);
}

Buffer& Pass::Scratch::buffer() {
  if (pass_.used_ == pass_.buffers_.size()) pass_.buffers_.emplace_back();
  return pass_.buffers_[pass_.used_++];
}

}  // namespace tare
