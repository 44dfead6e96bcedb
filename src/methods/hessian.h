// The calibration statistics that GPTQ needs for one site, a group of linears that share their input.
#pragma once

#include "base/buffer.h"
#include "kernels/algebra.h"

namespace tare {

// Sums two products over the calibration tokens. With X the site's inputs in the quantized model, one row per token,
// they are the Hessian X^T X, and the cross-covariance T^T X with a target T, from which the solver fits its repair.
class HessianAccumulator {
 public:
  // Says what the target T is.
  enum class Wanted : uint8_t {
    kNothing,  // There is no target, as in plain GPTQ.
    kInputs,   // T is the source model's inputs minus X.
    kOutputs,  // T is what the linears should output, before any bias.
  };

  // The products are computed in the type `compute`, and summed in F32 on the current device.
  HessianAccumulator(Wanted wanted, int64_t outputs, int64_t inputs, DType compute);

  HessianAccumulator copy() const;
  void add(ConstMatrix inputs, ConstMatrix target);

  // Batches can also be prepared on several threads, and then be added together. The sums are the same.
  struct Operands {
    Buffer inputs;
    Buffer target;
    GramRows rows;  // These may point into the matrices that were given.
  };
  void prepare(ConstMatrix inputs, ConstMatrix target, Operands& operands) const;
  void add(std::span<const GramRows> batches);

  // Adds up the sums of all ranks, on one of them or on all; see Ranks::sum.
  void sum_over_ranks(int64_t receiver);
  int64_t tokens() const { return tokens_; }

  // Returns the bytes that it holds while it adds batches of `tokens`.
  static int64_t memory(int64_t outputs, int64_t inputs, int64_t tokens);

 private:
  friend class Solver;

  Wanted wanted_;
  DType compute_;
  int64_t tokens_ = 0;
  Buffer memory_;
  Matrix hessian_;           // Only its upper triangle is kept up to date.
  Matrix cross_covariance_;  // It follows the Hessian in memory.
  Operands operands_;
  Buffer scratch_;
};

}  // namespace tare
