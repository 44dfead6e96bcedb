#include "model/operations.h"

#include <vector>

#include "base/sizes.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/gradients.h"
#include "model/tape.h"

namespace tare {
namespace {

// What a span shows may be gone by the time of the backward pass.
template <class T>
std::vector<T> held(std::span<const T> values) {
  return {values.begin(), values.end()};
}

// A gain's logarithm has the gradient of the gained values, times those, summed over the tokens and the heads.
void add_gain_gradient(Pass& pass, ConstMatrix in, const Normalization& how, ConstMatrix gradient,
                       std::span<float> sums) {
  constexpr int64_t kRowsPerTask = 32;
  Pass::Scratch scratch(pass);
  const Matrix gained = scratch.matrix(in.rows, in.cols);
  const Matrix partial = scratch.matrix(divide_up(in.rows, kRowsPerTask), in.cols);
  normalize(in, how, gained);
  set_to_zero(partial);
  add_block_products(gained, gradient, kRowsPerTask, 1, partial);
  const ConstMatrix found = to_host(partial, scratch.buffer());
  for (const Range run : cut(found.rows * found.cols, std::ssize(sums))) {
    for (int64_t i = 0; i < run.count; ++i) sums[i] += found.data[run.first + i];
  }
}

}  // namespace

void copy_into(Pass& pass, ConstMatrix in, Matrix out) {
  copy_into(in, out);
  if (Tape* tape = pass.tape()) tape->note([=] { tape->hand_back(out, in); });
}

void copy_heads(Pass& pass, int64_t heads, PerHead<const float> in, PerHead<float> out) {
  copy_heads(heads, in, out);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=] {
    for (int64_t head = 0; head < heads; ++head) tape->hand_back(out[head], in[head]);
  });
}

void gather_rows(Pass& pass, ConstMatrix in, std::span<const int64_t> rows, Matrix out) {
  gather_rows(in, rows, out);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=, rows = held(rows)] {
    scatter_add_rows(tape->gradient(out), rows, tape->gradient(in));
    set_to_zero(tape->gradient(out));
  });
}

void scatter_add_rows(Pass& pass, ConstMatrix in, std::span<const int64_t> rows, Matrix sum) {
  scatter_add_rows(in, rows, sum);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=, &pass, rows = held(rows)] {
    Pass::Scratch scratch(pass);
    const Matrix gathered = scratch.matrix(in.rows, in.cols);
    gather_rows(tape->gradient(sum), rows, gathered);
    add_into(gathered, tape->gradient(in));
  });
}

void add_into(Pass& pass, ConstMatrix in, Matrix sum) {
  add_into(in, sum);
  if (Tape* tape = pass.tape()) tape->note([=] { add_into(tape->gradient(sum), tape->gradient(in)); });
}

void set_to_zero(Pass& pass, Matrix values) {
  set_to_zero(values);
  if (Tape* tape = pass.tape()) tape->note([=] { set_to_zero(tape->gradient(values)); });
}

void scale_rows(Pass& pass, Matrix values, std::span<const float> factors) {
  scale_rows(values, factors);
  if (Tape* tape = pass.tape())
    tape->note([=, factors = held(factors)] { scale_rows(tape->gradient(values), factors); });
}

void scale_columns(Pass& pass, ConstMatrix in, std::span<const float> factors, Matrix out) {
  scale_columns(in, factors, out);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=, factors = held(factors)] {
    scale_columns(tape->gradient(out), factors, tape->gradient(out));
    tape->hand_back(out, in);
  });
}

void scale_by(Pass& pass, float factor, Matrix values) {
  scale_and_shift(values, factor, {});
  if (Tape* tape = pass.tape()) tape->note([=] { scale_and_shift(tape->gradient(values), factor, {}); });
}

void normalize(Pass& pass, ConstMatrix in, const Normalization& how, const std::string& gain, Matrix out) {
  if (Tape* tape = pass.tape()) {
    tape->note([=, &pass, before = tape->copy_of(in), gains = held(how.gain)] {
      const Normalization unbiased{how.centred, how.epsilon, how.group, gains, {}, how.gain_offset};
      if (const std::span<float> sums = tape->sums_of(gain); !sums.empty())
        add_gain_gradient(pass, before, unbiased, tape->gradient(out), sums);
      normalize_backward(before, unbiased, tape->gradient(out));
      tape->hand_back(out, in);
    });
  }
  normalize(in, how, out);
}

void clip(Pass& pass, Matrix values, float limit) {
  if (Tape* tape = pass.tape())
    tape->note([=, before = tape->copy_of(values)] { clip_backward(before, limit, tape->gradient(values)); });
  clip(values, -limit, limit);
}

void activate(Pass& pass, Activation activation, Matrix values) {
  if (Tape* tape = pass.tape()) {
    tape->note(
        [=, before = tape->copy_of(values)] { activate_backward(activation, before, {}, tape->gradient(values), {}); });
  }
  activate(activation, values);
}

void activate_gated(Pass& pass, Activation activation, Matrix gate, ConstMatrix up) {
  if (Tape* tape = pass.tape()) {
    tape->note([=, before = tape->copy_of(gate)] {
      activate_backward(activation, before, up, tape->gradient(gate), tape->gradient(up));
    });
  }
  activate_gated(activation, gate, up);
}

void activate_clipped_pairs(Pass& pass, ConstMatrix pairs, float slope, float limit, Matrix out) {
  activate_clipped_pairs(pairs, slope, limit, out);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=] {
    activate_clipped_pairs_backward(pairs, slope, limit, tape->gradient(out), tape->gradient(pairs));
    set_to_zero(tape->gradient(out));
  });
}

void apply_sigmoid_gates(Pass& pass, ConstMatrix gates, Matrix values) {
  apply_sigmoid_gates(gates, values);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  tape->note([=, &pass, slopes = tape->copy_of(values)] {
    // A gated value's slope by its gate is that value times sigmoid(-gate).
    Pass::Scratch scratch(pass);
    const Matrix negated = scratch.matrix(gates.rows, gates.cols);
    copy_into(gates, negated);
    scale_and_shift(negated, -1, {});
    apply_sigmoid_gates(negated, slopes);
    add_block_products(slopes, tape->gradient(values), 1, values.cols / gates.cols, tape->gradient(gates));
    apply_sigmoid_gates(gates, tape->gradient(values));
  });
}

}  // namespace tare
