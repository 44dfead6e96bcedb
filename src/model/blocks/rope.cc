#include "model/blocks/rope.h"

#include <utility>

#include "kernels/convert.h"
#include "kernels/permute.h"
#include "model/operations.h"
#include "model/tape.h"

namespace tare {

Rope::Rope(Frequencies frequencies, double amplitude)
    : frequencies_(std::make_shared<Frequencies>(std::move(frequencies))), amplitude_(amplitude) {}

Rope Rope::with_adjacent_pairs() const {
  Rope rope = *this;
  rope.adjacent_pairs_ = true;
  return rope;
}

const RopeTable& Rope::table_for(Pass& pass, Range positions, int64_t reach) const {
  RopeTable& table = pass.rope_table(frequencies_.get());
  table.cover((*frequencies_)(reach), amplitude_, positions.end(), reach);
  return table;
}

void Rope::apply(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const {
  if (!frequencies_) return;
  const Range positions{first_position, heads.rows};
  const RopeTable& table = table_for(pass, positions, reach);
  if (adjacent_pairs_) separate_pairs(heads, head_size, 2 * table.cosines().cols);
  rotate_heads(heads, head_size, table.cosines().with_rows(positions), table.sines().with_rows(positions));
  if (Tape* tape = pass.tape())
    tape->note([=, *this, &pass] { apply_backward(pass, tape->gradient(heads), head_size, positions, reach); });
}

// Rotates by the opposite angles, and puts any pairs that were moved apart side by side again.
void Rope::apply_backward(Pass& pass, Matrix gradient, int64_t head_size, Range positions, int64_t reach) const {
  const RopeTable& table = table_for(pass, positions, reach);
  const int64_t pairs = table.sines().cols;
  Pass::Scratch scratch(pass);
  const Matrix sines = scratch.matrix(positions.count, pairs);
  copy_into(table.sines().with_rows(positions), sines);
  scale_and_shift(sines, -1, {});
  rotate_heads(gradient, head_size, table.cosines().with_rows(positions), sines);
  if (!adjacent_pairs_) return;
  std::vector<int32_t> order(gradient.cols);
  for (int64_t col = 0; col < gradient.cols; ++col) {
    const int64_t own = col % head_size;
    order[col] = static_cast<int32_t>(own < 2 * pairs ? col - own + (own % 2 * pairs) + (own / 2) : col);
  }
  const Matrix apart = scratch.matrix(gradient.rows, gradient.cols);
  copy_into(gradient, apart);
  gather_columns(apart, order, gradient);
}

void Rope::apply(Pass& pass, const Batch& batch, Matrix heads, int64_t head_size) const {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    apply(pass, heads.with_rows(batch.sequences[index]), head_size, batch.first_position(index), batch.reach(index));
  }
}

void apply_query_gain(Pass& pass, const Batch& batch, const QueryGain& gain, Matrix queries) {
  if (!gain) return;
  std::vector<float> gains;
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    for (int64_t row = 0; row < batch.sequences[index].count; ++row)
      gains.push_back(gain(batch.first_position(index) + row));
  }
  scale_rows(pass, queries, gains);
}

}  // namespace tare
