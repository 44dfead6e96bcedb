#include "model/blocks/mamba.h"

#include "kernels/state_space.h"
#include "model/blocks/recurrence.h"
#include "model/pass.h"

namespace tare {
namespace {

int64_t inner_width(const Mamba& block) { return block.heads * block.head_size; }

int64_t convolved_width(const Mamba& block) { return inner_width(block) + (2 * block.groups * block.state_size); }

Site input_site(const Mamba& block, const Scope& scope) {
  const int64_t outputs = inner_width(block) + convolved_width(block) + block.heads;
  return {Role::kAttention, {scope.linear("in_proj", outputs, scope.width)}, block.input_bias};
}

Site output_site(const Mamba& block, const Scope& scope) {
  return {Role::kAttention,
          {scope.linear("out_proj", scope.width, inner_width(block))},
          block.output_bias,
          "",
          Split::kInputs};
}

Recurrence recurrence_of(const Mamba& block) {
  return {.channels = convolved_width(block),
          .controls = block.heads,
          .taps = block.taps,
          .bias = block.convolution_bias,
          .activation = block.activation,
          .state_rows = block.state_size,
          .state_cols = inner_width(block)};
}

}  // namespace

void Mamba::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  recurrence_of(*this).declare(scope, inventory);
  for (const char* name : {"dt_bias", "A_log", "D"}) inventory.parameters.push_back({scope.name(name), {heads}});
  norm.declare(scope, inner_width(*this), inventory);
  inventory.add(output_site(*this, scope), norm.absorber(scope));
  // Engines give each rank whole groups, unless there is only one.
  inventory.head_counts.push_back({groups > 1 ? groups : heads, 1});
}

void Mamba::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const int64_t inner = inner_width(*this);
  const int64_t channels = convolved_width(*this);
  Pass::Scratch scratch(pass);
  const Matrix all = scratch.matrix(in.rows, inner + channels + heads);
  pass.project(input_site(*this, scope), in, {all});
  const int64_t shared = groups * state_size;
  Range part;
  for (const double* scale = scales.data(); const int64_t count : {inner, inner, shared, shared, heads}) {
    part = {part.end(), count};
    scale_and_shift(all.with_cols(part), static_cast<float>(*scale++), {});
  }

  const Matrix convolved = scratch.matrix(in.rows, channels);
  const auto values = [&](std::string_view name) { return pass.weights().values(scope.name(name)); };
  const StateSpace system{.groups = groups,
                          .a_log = values("A_log"),
                          .dt_bias = values("dt_bias"),
                          .d = values("D"),
                          .dt_min = static_cast<float>(dt_min)};
  const auto scan_rows = [&](ConstMatrix dt, Matrix rows, Matrix state) {
    scan(system, dt, rows.with_cols({inner, shared}), rows.with_cols({inner + shared, shared}),
         rows.with_cols({0, inner}), state);
  };
  recurrence_of(*this).run(scope, pass, batch, scan_rows, all.with_cols({inner, channels + heads}), convolved);
  const Matrix gate = all.with_cols({0, inner});
  const Matrix scanned = convolved.with_cols({0, inner});
  const int64_t normed = norm_across_groups ? inner : inner / groups;
  if (norm_before_gate) norm.apply(scope, normed, pass, scanned);
  activate_gated(Activation::kSilu, gate, scanned);
  if (!norm_before_gate) norm.apply(scope, normed, pass, gate);
  pass.project(output_site(*this, scope), gate, {out});
}

}  // namespace tare
