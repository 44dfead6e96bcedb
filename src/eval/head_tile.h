// One model's head, a tile of the vocabulary at a time.
#pragma once

#include <optional>

#include "eval/metrics.h"
#include "kernels/rows.h"
#include "model/linear.h"

namespace tare {

class HeadTile {
 public:
  static constexpr int64_t kTokens = 2048;  // A tile is this much of the vocabulary.

  explicit HeadTile(const FinalStates& model) : model_(model) {}

  void load(Range tile) {
    tile_ = tile;
    memory_.packed.reset();
    head_.emplace(model_.source, model_.head, tile, head_compute(model_.source, model_.head, model_.compute), memory_);
  }

  Matrix logits(ConstMatrix states, Buffer& memory) {
    const Matrix out = memory.device_matrix(states.rows, tile_.count);
    if (head_) head_->multiply(head_->prepare(states, rounded_, converted_), {}, out);
    if (model_.logit_cap != 0) soft_cap(out, static_cast<float>(model_.logit_cap));
    return out;
  }

 private:
  const FinalStates& model_;
  Range tile_;
  std::optional<Linear> head_;
  LinearMemory memory_;
  Buffer rounded_;
  Buffer converted_;
};

}  // namespace tare
