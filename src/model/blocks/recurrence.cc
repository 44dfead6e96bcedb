#include "model/blocks/recurrence.h"

#include <algorithm>
#include <vector>

#include "kernels/convert.h"
#include "kernels/state_space.h"

namespace tare {
namespace {

// A recurrent state cannot be undone. It stays at the settled tokens, and those after them are kept and scanned again.
struct History {
  int64_t width;  // Of a token's row of inputs.
  int64_t scanned = 0;
  std::vector<float> state;
  int64_t first_kept = 0;
  std::vector<float> kept;  // Rows, from the first that the convolution of an unscanned token sees.

  History(int64_t row_width, int64_t state_values) : width(row_width), state(state_values) {}
  void truncate(int64_t length) { kept.resize((length - first_kept) * width); }
};

struct Mixer {
  const Recurrence& block;
  const Scope& scope;
  Pass& pass;
  const Recurrence::Scan& scan;

  // Scans the rows of `inputs` from `first` on; the earlier ones are only for the convolution. `mixed` has as many
  // rows.
  void mix(ConstMatrix inputs, int64_t first, Matrix mixed, Matrix state = {}, int64_t settled = 0) const {
    const auto values = [&](std::string_view name) { return pass.weights().values(scope.name(name)); };
    convolve_causally(inputs.with_cols({0, mixed.cols}), {values("conv1d.weight").data(), mixed.cols, block.taps},
                      block.bias ? values("conv1d.bias") : std::span<const float>(), mixed);
    activate(block.activation, mixed);
    const auto scan_rows = [&](Range rows, Matrix carried) {
      if (rows.count > 0)
        scan(inputs.with_rows(rows).with_cols({mixed.cols, block.controls}), mixed.with_rows(rows), carried);
    };
    scan_rows({first, settled}, state);
    const Range rest{first + settled, inputs.rows - first - settled};
    Pass::Scratch scratch(pass);
    const Matrix trial = scratch.matrix(rest.count > 0 ? state.rows : 0, state.cols);
    copy_into(state.with_rows({0, trial.rows}), trial);
    scan_rows(rest, trial);
  }

  void mix_on(SequenceState& sequence, ConstMatrix inputs, Matrix mixed) const {
    auto& history = sequence.of<History>(scope.prefix, inputs.cols, block.state_rows * block.state_cols);
    const int64_t end = sequence.length() + inputs.rows;
    std::vector<float> rows = std::move(history.kept);
    rows.resize((end - history.first_kept) * inputs.cols);
    const Matrix all{rows.data(), end - history.first_kept, inputs.cols};
    const Range added{all.rows - inputs.rows, inputs.rows};
    copy_into(inputs, all.with_rows(added));

    Pass::Scratch scratch(pass);
    const Matrix all_mixed = scratch.matrix(all.rows, mixed.cols);
    const int64_t settled = std::min(sequence.settled(), end);
    mix(all, history.scanned - history.first_kept, all_mixed,
        {history.state.data(), block.state_rows, block.state_cols}, settled - history.scanned);
    copy_into(all_mixed.with_rows(added), mixed);

    const int64_t first_kept = std::max<int64_t>(settled + 1 - block.taps, 0);
    history.kept.assign(all.row(first_kept - history.first_kept), all.row(all.rows));
    history.first_kept = first_kept;
    history.scanned = settled;
  }
};

}  // namespace

void Recurrence::declare(const Scope& scope, Inventory& inventory) const {
  inventory.parameters.push_back({scope.name("conv1d.weight"), {channels, 1, taps}});
  if (bias) inventory.parameters.push_back({scope.name("conv1d.bias"), {channels}});
  inventory.convolutions.push_back(scope.name("conv1d"));
  inventory.state_per_sequence += (state_rows * state_cols) + (2 * taps * (channels + controls));
}

void Recurrence::run(const Scope& scope, Pass& pass, const Batch& batch, const Scan& scan, ConstMatrix inputs,
                     Matrix mixed) const {
  const Mixer mixer{*this, scope, pass, scan};
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    if (batch.states.empty()) {
      mixer.mix(inputs.with_rows(sequence), 0, mixed.with_rows(sequence));
    } else {
      mixer.mix_on(*batch.states[index], inputs.with_rows(sequence), mixed.with_rows(sequence));
    }
  }
}

}  // namespace tare
