#include "eval/kl_gradient.h"

#include <array>

#include "base/lists.h"
#include "eval/head_tile.h"
#include "kernels/gradients.h"
#include "kernels/softmax.h"
#include "model/linear_backward.h"

namespace tare {

// A probability needs the whole vocabulary's tally, so the gradient takes a second sweep over the tiles.
double summed_kl(const FinalStates& model, const FinalStates& source, size_t batch, Matrix gradient) {
  std::array<Buffer, 4> memory;
  const ConstMatrix states = model.states(batch, memory[0]);
  const ConstMatrix source_states = source.states(batch, memory[1]);
  HeadTile head(model);
  HeadTile source_head(source);
  const auto sweep = [&](const auto& visit) {
    for (const Range tile : cut(model.head.rows, HeadTile::kTokens)) {
      head.load(tile);
      source_head.load(tile);
      visit(tile, head.logits(states, memory[2]), source_head.logits(source_states, memory[3]));
    }
  };
  std::vector<LogitTally> tallies(states.rows);
  std::vector<LogitTally> source_tallies(states.rows);
  sweep([&](Range tile, ConstMatrix logits, ConstMatrix source_logits) {
    tally_logits(logits, {}, tile.first, tallies);
    tally_logits(source_logits, logits, tile.first, source_tallies);
  });
  double sum = 0;
  for (int64_t row = 0; row < states.rows; ++row) sum += kl_divergence(source_tallies[row], tallies[row]);
  if (gradient.rows == 0) return sum;

  const auto partition = [](const LogitTally& tally) { return static_cast<float>(tally.log_partition()); };
  const std::vector<float> partitions = mapped(tallies, partition);
  const std::vector<float> source_partitions = mapped(source_tallies, partition);
  LinearBackward backward;
  sweep([&](Range tile, Matrix logits, ConstMatrix source_logits) {
    kl_backward(source_logits, source_partitions, partitions, static_cast<float>(model.logit_cap), logits);
    backward.add({model.source, model.head, tile, model.compute, logits}, gradient);
  });
  return sum;
}

int64_t summed_kl_memory(const MatrixSpec& head, int64_t tokens) {
  const int64_t tile = std::min(head.rows, HeadTile::kTokens);
  return measuring_memory(head, tokens) + LinearBackward::memory({"", tile, head.cols}, tokens) +
         (tokens * ((2 * tile) + (3 * head.cols)) * dtype_bytes(DType::kF32));
}

}  // namespace tare
