#include "model/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/threads.h"
#include "kernels/rows.h"

namespace tare {

struct Rope::Table {
  Frequencies frequencies_for;
  double amplitude;
  std::vector<float> frequencies;
  std::vector<float> cosines;  // [position][pair]
  std::vector<float> sines;

  void cover(int64_t length, int64_t reach) {
    std::vector<float> wanted = frequencies_for(reach);
    const int64_t pairs = std::ssize(wanted);
    if (wanted == frequencies && std::ssize(cosines) >= length * pairs) return;
    frequencies = std::move(wanted);
    length = std::max(length, std::min(2 * length, reach));
    cosines.resize(length * pairs);
    sines.resize(length * pairs);
    parallel_for(length, 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin * pairs; i < end * pairs; ++i) {
        const int64_t position = i / pairs;
        const float angle = static_cast<float>(position) * frequencies[i % pairs];  // In F32, as models were trained.
        cosines[i] = static_cast<float>(std::cos(angle) * amplitude);
        sines[i] = static_cast<float>(std::sin(angle) * amplitude);
      }
    });
  }
};

Rope::Rope(Frequencies frequencies, double amplitude)
    : table_(std::make_shared<Table>(Table{std::move(frequencies), amplitude})) {}

Rope Rope::with_adjacent_pairs() const {
  Rope rope = *this;
  rope.adjacent_pairs_ = true;
  return rope;
}

void Rope::apply(Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const {
  if (!table_) return;
  table_->cover(first_position + heads.rows, reach);
  const int64_t pairs = std::ssize(table_->frequencies);
  if (adjacent_pairs_) separate_pairs(heads, head_size, 2 * pairs);
  rotate_heads(heads, head_size, {&table_->cosines[first_position * pairs], heads.rows, pairs},
               {&table_->sines[first_position * pairs], heads.rows, pairs});
}

}  // namespace tare
