#include "model/blocks/rope.h"

#include <utility>

#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

Rope::Rope(Frequencies frequencies, double amplitude)
    : frequencies_(std::make_shared<Frequencies>(std::move(frequencies))), amplitude_(amplitude) {}

Rope Rope::with_adjacent_pairs() const {
  Rope rope = *this;
  rope.adjacent_pairs_ = true;
  return rope;
}

void Rope::apply(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const {
  if (!frequencies_) return;
  const Range positions{first_position, heads.rows};
  RopeTable& table = pass.rope_table(frequencies_.get());
  table.cover((*frequencies_)(reach), amplitude_, positions.end(), reach);
  if (adjacent_pairs_) separate_pairs(heads, head_size, 2 * table.cosines().cols);
  rotate_heads(heads, head_size, table.cosines().with_rows(positions), table.sines().with_rows(positions));
}

void Rope::apply(Pass& pass, const Batch& batch, Matrix heads, int64_t head_size) const {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    apply(pass, heads.with_rows(batch.sequences[index]), head_size, batch.first_position(index), batch.reach(index));
  }
}

}  // namespace tare
