#include "model/blocks/rope.h"

#include <utility>

#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/permute.h"
#include "model/operations.h"
#include "model/tape.h"
#include "text/data/embedded_sample.h"

namespace tare {

Rope::Rope(Frequencies frequencies, double amplitude, const Origin& origin)
    : frequencies_(std::make_shared<Frequencies>(std::move(frequencies))), amplitude_(amplitude), origin_(origin) {}

std::vector<float> Rope::frequencies(int64_t length) const {
  return frequencies_ ? (*frequencies_)(length) : std::vector<float>();
}

Rope Rope::with_adjacent_pairs() const {
  Rope rope = *this;
  rope.adjacent_pairs_ = true;
  return rope;
}

Rope Rope::with_axes(std::vector<int> axes) const {
  Rope rope = *this;
  rope.axes_ = std::make_shared<const std::vector<int>>(std::move(axes));
  return rope;
}

const RopeTable& Rope::table_for(Pass& pass, Range positions, int64_t reach) const {
  RopeTable& table = pass.rope_table(frequencies_.get());
  table.cover((*frequencies_)(reach), amplitude_, positions.end(), reach);
  return table;
}

void Rope::rotate(Matrix heads, int64_t head_size, ConstMatrix cosines, ConstMatrix sines) const {
  if (adjacent_pairs_) separate_pairs(heads, head_size, 2 * cosines.cols);
  rotate_heads(heads, head_size, cosines, sines);
}

void Rope::apply_at_steps(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t step,
                          int64_t reach) const {
  const RopeTable& table = table_for(pass, {first_position, ((heads.rows - 1) * step) + 1}, reach);
  const auto stepped = [&](ConstMatrix all) {
    return ConstMatrix{all.row(first_position), heads.rows, all.cols, step * all.stride};
  };
  rotate(heads, head_size, stepped(table.cosines()), stepped(table.sines()));
}

void Rope::apply(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const {
  if (!frequencies_) return;
  apply_at_steps(pass, heads, head_size, first_position, 1, reach);
  if (Tape* tape = pass.tape())
    tape->note([=, *this, &pass] { undo(pass, tape->gradient(heads), head_size, first_position, reach); });
}

void Rope::apply_at_own_positions(Pass& pass, const EmbeddedSample& sample, Matrix heads, int64_t head_size) const {
  expect(pass.tape() == nullptr);
  if (sample.axes() > 1 && !axes_) {
    throw Error({.file = sample.path(),
                 .place = "position_ids",
                 .cause = "it has three axes, but this model's RoPE has no mrope_section",
                 .remedy = "give one position for each token"});
  }
  const std::vector<float> frequencies = (*frequencies_)(heads.rows);
  Pass::Scratch scratch(pass);
  const Matrix table = scratch.matrix(2 * heads.rows, std::ssize(frequencies));
  fill_from_host(table, [&](Matrix own) {
    parallel_rows(own.with_rows({0, heads.rows}), [&](int64_t token) {
      const auto position = [&](int64_t pair) {
        return sample.position(sample.axes() > 1 ? (*axes_)[pair] : 0, token);
      };
      fill_angles(frequencies, amplitude_, position, own.row(token), own.row(heads.rows + token));
    });
  });
  rotate(heads, head_size, table.with_rows({0, heads.rows}), table.with_rows({heads.rows, heads.rows}));
}

void Rope::undo(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const {
  const Range positions{first_position, heads.rows};
  const RopeTable& table = table_for(pass, positions, reach);
  const int64_t pairs = table.sines().cols;
  Pass::Scratch scratch(pass);
  const Matrix sines = scratch.matrix(positions.count, pairs);
  copy_into(table.sines().with_rows(positions), sines);
  scale_and_shift(sines, -1, {});
  rotate_heads(heads, head_size, table.cosines().with_rows(positions), sines);
  if (!adjacent_pairs_) return;
  std::vector<int32_t> order(heads.cols);
  for (int64_t col = 0; col < heads.cols; ++col) {
    const int64_t own = col % head_size;
    order[col] = static_cast<int32_t>(own < 2 * pairs ? col - own + (own % 2 * pairs) + (own / 2) : col);
  }
  const Matrix apart = scratch.matrix(heads.rows, heads.cols);
  copy_into(heads, apart);
  gather_columns(apart, order, heads);
}

void Rope::apply(Pass& pass, const Batch& batch, Matrix heads, int64_t head_size) const {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Matrix own = heads.with_rows(batch.sequences[index]);
    if (const EmbeddedSample* sample = batch.embedded_at(index);
        frequencies_ && sample != nullptr && sample->axes() > 0) {
      apply_at_own_positions(pass, *sample, own, head_size);
    } else {
      apply(pass, own, head_size, batch.first_position(index), batch.reach(index));
    }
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
