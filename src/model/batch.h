// The unit of work of a forward pass.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/matrix.h"
#include "model/sequence_state.h"

namespace tare {

class EmbeddedSample;

// Sequences that go through a block together, as the rows of one matrix.
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<Range> sequences;
  std::vector<SequenceState*> states;  // Each sequence continues its state. This is empty for whole sequences.
  std::vector<bool> scored;            // If it is not empty, only the predictions of these tokens are measured.
  // A sequence that has an entry here, which is not null, is the start of that sample. The list may end early.
  std::vector<std::shared_ptr<const EmbeddedSample>> embedded;

  int64_t size() const { return std::ssize(tokens); }
  const EmbeddedSample* embedded_at(size_t sequence) const {
    return sequence < embedded.size() ? embedded[sequence].get() : nullptr;
  }
  int64_t first_position(size_t sequence) const { return states.empty() ? 0 : states[sequence]->length(); }
  int64_t reach(size_t sequence) const {
    return states.empty() ? sequences[sequence].count : states[sequence]->reach();
  }
};

// Blocks that treat tokens one by one take at most this many at a time, which keeps their work in the cache.
inline constexpr int64_t kTokensAtOnce = 512;

}  // namespace tare
