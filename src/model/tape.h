// Reverse-mode differentiation of the blocks' own forward passes, one branch at a time.
//
// While a pass is taped, its scratch matrices are not reused, and each has a twin of the same layout that holds the
// loss's gradient by it. A view's gradient is thus the same view of the twin. Each operation notes how to take the
// gradient by its outputs back to its inputs, and leaves zeros for any values that it overwrote. Rounding notes
// nothing, so gradients pass straight through it (Bengio et al. 2013, arXiv:1308.3432).
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/buffer.h"

namespace tare {

class Pass;

// These are gradients by logarithms: of a norm's gains, or of a quantized weight's block scales. The key is the name of
// the gain or of the weight.
using Gradients = std::map<std::string, std::vector<float>>;

class Tape {
 public:
  // Runs `forward`, which changes a copy of `rows` in place, and then goes back through it. `gradient` is the loss's by
  // the changed rows, and becomes that by the given ones. Only the tensors that `sums` has get theirs added.
  void differentiate(Pass& pass, ConstMatrix rows, const std::function<void(Matrix)>& forward, Matrix gradient,
                     Gradients& sums);
  int64_t most_bytes() const { return most_bytes_; }

  // The operations use the rest. Memory lasts until the next differentiate().
  Matrix matrix(int64_t rows, int64_t cols);
  // A copy has no gradient.
  FloatRows copy_of(FloatRows values);
  Matrix copy_of(ConstMatrix values);
  void note(std::function<void()> backward) { notes_.push_back(std::move(backward)); }

  // `values` must lie in a matrix().
  Matrix gradient(ConstMatrix values) const;
  // Moves the gradient by `out` to `in`, for a copy or for an operation that may have been in place.
  void hand_back(ConstMatrix out, ConstMatrix in) const;
  // The result is empty if the tensor's gradient is not wanted.
  std::span<float> sums_of(const std::string& tensor) const;

 private:
  std::byte* take(int64_t bytes);
  void clear();

  std::vector<Buffer> memory_;
  std::span<std::byte> free_;
  int64_t bytes_ = 0;
  int64_t most_bytes_ = 0;
  std::map<const float*, int64_t, std::greater<>> sizes_;  // A matrix's twin follows its so many values.
  std::vector<std::function<void()>> notes_;
  Gradients* sums_ = nullptr;
};

}  // namespace tare
