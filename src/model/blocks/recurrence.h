// What recurrent blocks share: a causal convolution, and then any scan whose state carries on from pass to pass.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/rows.h"
#include "model/block_api.h"

namespace tare {

inline constexpr int64_t kMaxTaps = 64;

struct Recurrence {
  int64_t channels = 0;  // The first this many values of a token's row are convolved.
  int64_t controls = 0;  // The next this many go to the scan as they are.
  int64_t taps = 0;
  bool bias = false;
  Activation activation = Activation::kSilu;
  int64_t state_rows = 0;
  int64_t state_cols = 0;
  std::vector<std::string> modules{"conv1d"};  // Each convolves an equal share of the channels.

  // A Scan works in place on consecutive tokens of one sequence. An empty state starts at 0 and is not kept. It
  // may be null.
  using Scan = std::function<void(ConstMatrix controls, Matrix convolved, Matrix state)>;

  void declare(const Scope& scope, Inventory& inventory) const;
  // `mixed` has a column per channel.
  void run(const Scope& scope, Pass& pass, const Batch& batch, const Scan& scan, ConstMatrix inputs,
           Matrix mixed) const;
};

}  // namespace tare
