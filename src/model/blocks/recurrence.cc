#include "model/blocks/recurrence.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/state_space.h"
#include "model/pass.h"

namespace tare {
namespace {

// A recurrent state cannot be rolled back. It therefore covers only the settled tokens, and the inputs of later ones
// are kept and scanned again in each pass.
struct History {
  int64_t scanned = 0;
  RowBuffer state;
  int64_t first_kept = 0;
  RowBuffer kept;  // These are the inputs from position first_kept on, which the unscanned tokens' convolutions read.

  History(int64_t state_rows, int64_t state_cols) : state(state_rows, state_cols) {}
  void truncate(int64_t length) { kept.keep({0, length - first_kept}); }
};

struct MixSearch {
  const Recurrence& block;
  const Scope& scope;
  Pass& pass;
  const Recurrence::Scan& scan;

  // Scans the rows of `inputs` from `first` on; the earlier ones are only for the convolution. `mixed` has as many
  // rows.
  void mix(ConstMatrix inputs, int64_t first, Matrix mixed, Matrix state = {}, int64_t settled = 0) const {
    for (const Range own : cut(mixed.cols, mixed.cols / std::ssize(block.modules))) {
      const Scope module = scope / block.modules[own.first / own.count];
      convolve_causally(
          inputs.with_cols(own), {pass.weights().values(module.name("weight")).data(), own.count, block.taps},
          block.bias ? pass.weights().values(module.name("bias")) : std::span<const float>(), mixed.with_cols(own));
    }
    activate(block.activation, mixed);
    if (!scan) return;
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

  void continue_sequence(SequenceState& sequence, ConstMatrix inputs, Matrix mixed) const {
    auto& history = sequence.of<History>(scope.prefix, block.state_rows, block.state_cols);
    const int64_t end = sequence.length() + inputs.rows;
    const Range added{history.kept.rows(), inputs.rows};
    history.kept.append(inputs);
    const Matrix all = history.kept.view();

    Pass::Scratch scratch(pass);
    const Matrix all_mixed = scratch.matrix(all.rows, mixed.cols);
    const int64_t settled = std::min(sequence.settled(), end);
    mix(all, history.scanned - history.first_kept, all_mixed, history.state.view(), settled - history.scanned);
    copy_into(all_mixed.with_rows(added), mixed);

    const int64_t first_kept = std::max<int64_t>(settled + 1 - block.taps, 0);
    history.kept.keep({first_kept - history.first_kept, end - first_kept});
    history.first_kept = first_kept;
    history.scanned = settled;
  }
};

}  // namespace

void Recurrence::declare(const Scope& scope, Inventory& inventory) const {
  const int64_t each = channels / std::ssize(modules);
  for (const std::string& module : modules) {
    inventory.parameters.push_back({scope.name(module + ".weight"), {each, 1, taps}});
    if (bias) inventory.parameters.push_back({scope.name(module + ".bias"), {each}});
    inventory.convolutions.push_back(scope.name(module));
  }
  inventory.state_per_sequence += (state_rows * state_cols) + (2 * taps * (channels + controls));
}

void Recurrence::run(const Scope& scope, Pass& pass, const Batch& batch, const Scan& scan, ConstMatrix inputs,
                     Matrix mixed) const {
  const MixSearch mixer{*this, scope, pass, scan};
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    if (batch.states.empty()) {
      mixer.mix(inputs.with_rows(sequence), 0, mixed.with_rows(sequence));
    } else {
      mixer.continue_sequence(*batch.states[index], inputs.with_rows(sequence), mixed.with_rows(sequence));
    }
  }
}

}  // namespace tare
