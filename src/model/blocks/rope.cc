#include "model/blocks/rope.h"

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

  void cover(int64_t length) {
    std::vector<float> wanted = frequencies_for(length);
    const int64_t pairs = std::ssize(wanted);
    if (wanted == frequencies && std::ssize(cosines) >= length * pairs) return;
    frequencies = std::move(wanted);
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

void Rope::apply(Matrix heads, int64_t head_size) const {
  if (!table_) return;
  table_->cover(heads.rows);
  const int64_t pairs = std::ssize(table_->frequencies);
  if (adjacent_pairs_) separate_pairs(heads, head_size, 2 * pairs);
  rotate_heads(heads, head_size, {table_->cosines.data(), heads.rows, pairs},
               {table_->sines.data(), heads.rows, pairs});
}

}  // namespace tare
