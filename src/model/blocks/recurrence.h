#pragma once

#include <cstdint>
#include <functional>

#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

inline constexpr int64_t kMaxTaps = 64;

// What recurrent blocks share: a causal convolution, conv1d, then a scan whose state carries on from pass to pass.
struct Recurrence {
  int64_t channels = 0;  // Those that are convolved.
  int64_t controls = 0;  // The values after them in a token's row, which go to the scan as they are.
  int64_t taps = 0;
  bool bias = false;
  Activation activation = Activation::kSilu;
  int64_t state_rows = 0;
  int64_t state_cols = 0;

  // Works on consecutive tokens of one sequence, in place. An empty state starts at 0 and is not kept.
  using Scan = std::function<void(ConstMatrix controls, Matrix convolved, Matrix state)>;

  void declare(const Scope& scope, Inventory& inventory) const;
  // `mixed` has a column per channel.
  void run(const Scope& scope, Pass& pass, const Batch& batch, const Scan& scan, ConstMatrix inputs,
           Matrix mixed) const;
};

}  // namespace tare
