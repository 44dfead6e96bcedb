#pragma once

#include "base/buffer.h"

namespace tare {

// What a site's linears should compute, summed over the calibration tokens.
class HessianAccumulator {
 public:
  // Beside a token's inputs in the quantized model.
  enum class Wanted : uint8_t {
    kNothing,
    kInputs,   // What those lack of the source's.
    kOutputs,  // What the linears should make of them, before any bias.
  };

  // Products are taken in `compute`.
  HessianAccumulator(Wanted wanted, int64_t outputs, int64_t inputs, DType compute);

  HessianAccumulator copy() const;
  void add(ConstMatrix inputs, ConstMatrix wanted);
  // Adds the other ranks', on one of them or on all; see Ranks::sum.
  void sum_over_ranks(int64_t receiver);
  int64_t tokens() const { return tokens_; }

  // With a batch of `tokens`.
  static int64_t memory(int64_t outputs, int64_t inputs, int64_t tokens);

 private:
  friend class Solver;

  Wanted wanted_;
  DType compute_;
  int64_t tokens_ = 0;
  Buffer memory_;
  Matrix hessian_;  // The upper triangle of transposed inputs x inputs.
  Matrix pull_;     // Transposed wanted x inputs.
  Buffer narrow_inputs_;
  Buffer narrow_wanted_;
};

}  // namespace tare
