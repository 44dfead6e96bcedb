#include "methods/hessian.h"

#include "base/ranks.h"
#include "base/sizes.h"
#include "kernels/algebra.h"
#include "kernels/convert.h"
#include "kernels/matmul.h"
#include "kernels/rows.h"

namespace tare {

HessianAccumulator::HessianAccumulator(Wanted wanted, int64_t outputs, int64_t inputs, DType compute)
    : wanted_(wanted), compute_(compute) {
  int64_t targets = 0;
  if (wanted != Wanted::kNothing) targets = wanted == Wanted::kInputs ? inputs : outputs;
  const Matrix both = memory_.device_matrix(inputs + targets, inputs);
  set_to_zero(both);
  hessian_ = both.with_rows({0, inputs});
  cross_covariance_ = both.with_rows({inputs, targets});
}

HessianAccumulator HessianAccumulator::copy() const {
  HessianAccumulator other(wanted_, cross_covariance_.rows, hessian_.cols, compute_);
  other.tokens_ = tokens_;
  copy_into(hessian_, other.hessian_);
  copy_into(cross_covariance_, other.cross_covariance_);
  return other;
}

void HessianAccumulator::add(ConstMatrix inputs, ConstMatrix target) {
  prepare(inputs, target, operands_);
  add({&operands_.rows, 1});
}

void HessianAccumulator::prepare(ConstMatrix inputs, ConstMatrix target, Operands& operands) const {
  operands.rows = {
      convert(inputs, operand_type(compute_), operands.inputs),
      wanted_ != Wanted::kNothing ? convert(target, operand_type(compute_), operands.target) : FloatRows()};
}

void HessianAccumulator::add(std::span<const GramRows> batches) {
  for (const GramRows& batch : batches) tokens_ += batch.rows.rows;
  add_upper_gram(batches, compute_, hessian_, cross_covariance_, scratch_);
}

void HessianAccumulator::sum_over_ranks(int64_t receiver) {
  tokens_ = world().sum(tokens_);
  if (world().count() == 1) return;
  // MPI adds in the host's memory, so the sums go there a few rows at a time.
  const Matrix both = hessian_.with_rows({0, hessian_.rows + cross_covariance_.rows});
  Buffer memory;
  for (const Range rows : cut(both.rows, divide_up(kMiB, both.cols))) {
    const Matrix part = memory.matrix(rows.count, both.cols);
    copy_into(both.with_rows(rows), part);
    world().sum(std::span(part.data, part.rows * part.cols), receiver);
    copy_into(part, both.with_rows(rows));
  }
}

int64_t HessianAccumulator::memory(int64_t outputs, int64_t inputs, int64_t tokens) {
  // In BF16 a batch is held as it is, and again as each operand of a product.
  return (int64_t{sizeof(float)} * (inputs + outputs) * inputs) +
         (dtype_bytes(DType::kBf16) * tokens * ((2 * outputs) + (3 * inputs)));
}

}  // namespace tare
