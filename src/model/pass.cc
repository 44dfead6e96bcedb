#include "model/pass.h"

#include "base/error.h"
#include "kernels/rounding.h"

namespace tare {

void Pass::project(const Site& site, ConstMatrix in, std::initializer_list<Matrix> outs) {
  expect(outs.size() == site.linears.size());
  if (observer_ != nullptr) observer_->see_input(site, in);
  const Linear* previous = nullptr;
  FloatRows prepared;
  const Matrix* out = outs.begin();
  for (const MatrixSpec& matrix : site.linears) {
    const Linear& linear = weights_.linear(matrix);
    if (previous == nullptr || !linear.takes_same_input(*previous)) {
      prepared = linear.prepare(in, rounded_input_, converted_input_);
    }
    linear.multiply(prepared, site.bias ? weights_.values(matrix.module + ".bias") : std::span<const float>(), *out++);
    previous = &linear;
  }
}

void Pass::cache(const CacheSpec& cache, Matrix keys, Matrix values) {
  if (observer_ != nullptr) observer_->see_cache(cache, keys, values);
  const std::optional<CacheRounding> rounding = weights_.source().cache_rounding(cache);
  if (!rounding) return;
  round_values(keys, rounding->keys, rounding->keys.scale, keys);
  round_values(values, rounding->values, rounding->values.scale, values);
}

Buffer& Pass::Scratch::buffer() {
  if (pass_.used_ == pass_.buffers_.size()) pass_.buffers_.emplace_back();
  return pass_.buffers_[pass_.used_++];
}

}  // namespace tare
