#include "methods/hessian.h"

#include <algorithm>

#include "base/ranks.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"

namespace tare {

HessianAccumulator::HessianAccumulator(Wanted wanted, int64_t outputs, int64_t inputs, DType compute)
    : wanted_(wanted), compute_(compute) {
  int64_t pulled = 0;
  if (wanted != Wanted::kNothing) pulled = wanted == Wanted::kInputs ? inputs : outputs;
  const Matrix both = memory_.matrix(inputs + pulled, inputs);
  std::fill_n(both.data, both.rows * both.cols, 0.0F);
  hessian_ = both.with_rows({0, inputs});
  pull_ = both.with_rows({inputs, pulled});
}

HessianAccumulator HessianAccumulator::copy() const {
  HessianAccumulator twin(wanted_, pull_.rows, hessian_.cols, compute_);
  twin.tokens_ = tokens_;
  std::ranges::copy(memory_.bytes(), twin.memory_.bytes().begin());
  return twin;
}

void HessianAccumulator::add(ConstMatrix inputs, ConstMatrix wanted) {
  tokens_ += inputs.rows;
  const FloatRows narrow = convert(inputs, compute_, narrow_inputs_);
  add_upper_gram(narrow, hessian_);
  if (wanted_ != Wanted::kNothing) add_transposed_product(convert(wanted, compute_, narrow_wanted_), narrow, pull_);
}

void HessianAccumulator::sum_over_ranks(int64_t receiver) {
  tokens_ = world().sum(tokens_);
  world().sum(std::span(hessian_.data, (hessian_.rows + pull_.rows) * hessian_.cols), receiver);
}

// With more outputs than inputs, only a site that writes to the stream wants outputs.
int64_t HessianAccumulator::memory(int64_t outputs, int64_t inputs, int64_t tokens) {
  return (inputs + outputs) * ((int64_t{sizeof(float)} * inputs) + (dtype_bytes(DType::kBf16) * tokens));
}

}  // namespace tare
