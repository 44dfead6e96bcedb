#include "model/sequence_state.h"

#include "base/error.h"

namespace tare {

SequenceState::SequenceState(const SequenceState& other)
    : reach_(other.reach_), length_(other.length_), settled_(other.settled_) {
  for (const auto& [module, part] : other.parts_) parts_.emplace(module, part->fork());
}

void SequenceState::roll_back(int64_t length) {
  expect(length >= settled_ && length <= length_);
  if (std::exchange(length_, length) == length) return;
  for (const auto& [module, part] : parts_) part->truncate(length);
}

}  // namespace tare
