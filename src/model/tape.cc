#include "model/tape.h"

#include <algorithm>
#include <ranges>

#include "base/sizes.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

std::byte* Tape::take(int64_t bytes) {
  constexpr int64_t kAlignment = 256;  // cuBLAS is fastest with this.
  bytes = round_up(bytes, kAlignment);
  if (bytes > std::ssize(free_)) free_ = memory_.emplace_back().resize(std::max(bytes, kMiB), current_device());
  bytes_ += bytes;
  most_bytes_ = std::max(most_bytes_, bytes_);
  return std::exchange(free_, free_.subspan(bytes)).data();
}

// Once the largest branch has been seen, one buffer serves them all.
void Tape::clear() {
  if (memory_.size() != 1) memory_ = std::vector<Buffer>(1);
  free_ = memory_[0].resize(most_bytes_, current_device());
  bytes_ = 0;
  sizes_.clear();
  notes_.clear();
}

Matrix Tape::matrix(int64_t rows, int64_t cols) {
  const Matrix both{reinterpret_cast<float*>(take(2 * rows * cols * dtype_bytes(DType::kF32))), 2 * rows, cols};
  sizes_[both.data] = rows * cols;
  set_to_zero(both.with_rows({rows, rows}));
  return both.with_rows({0, rows});
}

FloatRows Tape::copy_of(FloatRows values) {
  std::byte* const copy = take(std::ssize(values.bytes()));
  convert_into(values, values.dtype, copy);
  return {values.dtype, copy, values.rows, values.cols};
}

Matrix Tape::copy_of(ConstMatrix values) {
  const Matrix copy{reinterpret_cast<float*>(take(values.rows * values.cols * dtype_bytes(DType::kF32))), values.rows,
                    values.cols};
  copy_into(values, copy);
  return copy;
}

Matrix Tape::gradient(ConstMatrix values) const {
  const auto owner = sizes_.lower_bound(values.data);
  expect(owner != sizes_.end() && values.data < owner->first + owner->second);
  return {const_cast<float*>(values.data) + owner->second, values.rows, values.cols, values.stride};
}

void Tape::hand_back(ConstMatrix out, ConstMatrix in) const {
  if (out.data == in.data) return;
  add_into(gradient(out), gradient(in));
  set_to_zero(gradient(out));
}

std::span<float> Tape::sums_of(const std::string& tensor) const {
  const auto found = sums_->find(tensor);
  return found != sums_->end() ? found->second : std::span<float>();
}

void Tape::differentiate(Pass& pass, ConstMatrix rows, const std::function<void(Matrix)>& forward, Matrix gradient,
                         Gradients& sums) {
  clear();
  sums_ = &sums;
  const Matrix own = matrix(rows.rows, rows.cols);
  copy_into(rows, own);
  {
    const Pass::Taping taping(pass, *this);
    forward(own);
  }
  copy_into(gradient, this->gradient(own));
  for (const std::function<void()>& backward : notes_ | std::views::reverse) backward();
  copy_into(this->gradient(own), gradient);
}

}  // namespace tare
