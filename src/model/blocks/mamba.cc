#include "model/blocks/mamba.h"

#include <algorithm>
#include <vector>

#include "kernels/convert.h"
#include "kernels/state_space.h"

namespace tare {
namespace {

int64_t inner_width(const Mamba& block) { return block.heads * block.head_size; }

int64_t convolved_width(const Mamba& block) { return inner_width(block) + (2 * block.groups * block.state_size); }

Site input_site(const Mamba& block, const Scope& scope) {
  const int64_t outputs = inner_width(block) + convolved_width(block) + block.heads;
  return {Role::kAttention, {scope.linear("in_proj", outputs, scope.width)}, block.bias};
}

Site output_site(const Mamba& block, const Scope& scope) {
  return {
      Role::kAttention, {scope.linear("out_proj", scope.width, inner_width(block))}, block.bias, "", Split::kInputs};
}

// A recurrent state cannot be undone. It stays at the settled tokens, and those after them are kept and scanned again.
struct Recurrence {
  int64_t width;  // Of a token's row: what is convolved, and then the steps.
  int64_t scanned = 0;
  std::vector<float> states;
  int64_t first_kept = 0;
  std::vector<float> kept;  // Rows, from the first that the convolution of an unscanned token sees.

  Recurrence(int64_t row_width, int64_t state_values) : width(row_width), states(state_values) {}
  void truncate(int64_t length) { kept.resize((length - first_kept) * width); }
};

// Scans the rows of `inputs` from `first` on; the earlier ones are only for the convolution. `mixed` has as many rows.
void mix(const Mamba& block, const Scope& scope, Pass& pass, ConstMatrix inputs, int64_t first, Matrix mixed,
         Matrix states = {}, int64_t settled = 0) {
  const auto values = [&](std::string_view name) { return pass.weights().values(scope.name(name)); };
  const int64_t inner = inner_width(block);
  const int64_t shared = block.groups * block.state_size;
  convolve_causally(inputs.with_cols({0, mixed.cols}), {values("conv1d.weight").data(), mixed.cols, block.taps},
                    block.convolution_bias ? values("conv1d.bias") : std::span<const float>(), mixed);
  activate(block.activation, mixed);
  const StateSpace system{.groups = block.groups,
                          .log_rates = values("A_log"),
                          .step_biases = values("dt_bias"),
                          .skips = values("D"),
                          .least_step = static_cast<float>(block.least_step)};
  const auto scan_rows = [&](Range rows, Matrix carried) {
    if (rows.count == 0) return;
    const Matrix part = mixed.with_rows(rows);
    scan(system, inputs.with_rows(rows).with_cols({mixed.cols, block.heads}), part.with_cols({inner, shared}),
         part.with_cols({inner + shared, shared}), part.with_cols({0, inner}), carried);
  };
  scan_rows({first, settled}, states);
  const Range rest{first + settled, inputs.rows - first - settled};
  Pass::Scratch scratch(pass);
  const Matrix trial = scratch.matrix(rest.count > 0 ? states.rows : 0, states.cols);
  copy_into(states.with_rows({0, trial.rows}), trial);
  scan_rows(rest, trial);
}

void continue_mixing(const Mamba& block, const Scope& scope, Pass& pass, SequenceState& sequence, ConstMatrix inputs,
                     Matrix mixed) {
  const int64_t inner = inner_width(block);
  auto& state = sequence.of<Recurrence>(scope.prefix, inputs.cols, block.state_size * inner);
  const int64_t end = sequence.length() + inputs.rows;
  std::vector<float> rows = std::move(state.kept);
  rows.resize((end - state.first_kept) * inputs.cols);
  const Matrix all{rows.data(), end - state.first_kept, inputs.cols};
  const Range added{all.rows - inputs.rows, inputs.rows};
  copy_into(inputs, all.with_rows(added));

  Pass::Scratch scratch(pass);
  const Matrix all_mixed = scratch.matrix(all.rows, mixed.cols);
  const int64_t settled = std::min(sequence.settled(), end);
  mix(block, scope, pass, all, state.scanned - state.first_kept, all_mixed,
      {state.states.data(), block.state_size, inner}, settled - state.scanned);
  copy_into(all_mixed.with_rows(added), mixed);

  const int64_t first_kept = std::max<int64_t>(settled + 1 - block.taps, 0);
  state.kept.assign(all.row(first_kept - state.first_kept), all.row(all.rows));
  state.first_kept = first_kept;
  state.scanned = settled;
}

}  // namespace

void Mamba::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  inventory.parameters.push_back({scope.name("conv1d.weight"), {convolved_width(*this), 1, taps}});
  if (convolution_bias) inventory.parameters.push_back({scope.name("conv1d.bias"), {convolved_width(*this)}});
  inventory.convolutions.push_back(scope.name("conv1d"));
  for (const char* name : {"dt_bias", "A_log", "D"}) inventory.parameters.push_back({scope.name(name), {heads}});
  norm.declare(scope, inner_width(*this), inventory);
  inventory.add(output_site(*this, scope), norm.absorber(scope));
  inventory.state_per_sequence += (state_size * inner_width(*this)) + (2 * taps * (convolved_width(*this) + heads));
  // Engines give each rank whole groups, unless there is only one.
  inventory.head_counts.push_back({groups > 1 ? groups : heads, 1});
}

void Mamba::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const int64_t inner = inner_width(*this);
  const int64_t channels = convolved_width(*this);
  Pass::Scratch scratch(pass);
  const Matrix all = scratch.matrix(in.rows, inner + channels + heads);
  pass.project(input_site(*this, scope), in, {all});

  const Matrix convolved = scratch.matrix(in.rows, channels);
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Matrix inputs = all.with_rows(batch.sequences[index]).with_cols({inner, channels + heads});
    const Matrix mixed = convolved.with_rows(batch.sequences[index]);
    if (batch.states.empty()) {
      mix(*this, scope, pass, inputs, 0, mixed);
    } else {
      continue_mixing(*this, scope, pass, *batch.states[index], inputs, mixed);
    }
  }
  const Matrix gate = all.with_cols({0, inner});
  activate_gated(Activation::kSilu, gate, convolved.with_cols({0, inner}));
  norm.apply(scope, inner / groups, pass, gate);
  pass.project(output_site(*this, scope), gate, {out});
}

}  // namespace tare
