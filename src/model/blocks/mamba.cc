#include "model/blocks/mamba.h"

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

}  // namespace

void Mamba::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  inventory.parameters.push_back({scope.name("conv1d.weight"), {convolved_width(*this), 1, taps}});
  if (convolution_bias) inventory.parameters.push_back({scope.name("conv1d.bias"), {convolved_width(*this)}});
  inventory.convolutions.push_back(scope.name("conv1d"));
  for (const char* name : {"dt_bias", "A_log", "D"}) inventory.parameters.push_back({scope.name(name), {heads}});
  norm.declare(scope, inner_width(*this), inventory);
  inventory.add(output_site(*this, scope), norm.absorber(scope));
  // Engines give each rank whole groups, unless there is only one.
  inventory.head_counts.push_back({groups > 1 ? groups : heads, 1});
}

void Mamba::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const auto values = [&](std::string_view name) { return pass.weights().values(scope.name(name)); };
  const int64_t inner = inner_width(*this);
  const int64_t channels = convolved_width(*this);
  const int64_t states = groups * state_size;
  Pass::Scratch scratch(pass);
  const Matrix all = scratch.matrix(in.rows, inner + channels + heads);
  pass.project(input_site(*this, scope), in, {all});

  const StateSpace system{.groups = groups,
                          .log_rates = values("A_log"),
                          .step_biases = values("dt_bias"),
                          .skips = values("D"),
                          .least_step = static_cast<float>(least_step)};
  const Matrix convolved = scratch.matrix(in.rows, channels);
  for (const Range sequence : batch.sequences) {
    const Matrix projected = all.with_rows(sequence);
    const Matrix mixed = convolved.with_rows(sequence);
    convolve_causally(projected.with_cols({inner, channels}), {values("conv1d.weight").data(), channels, taps},
                      convolution_bias ? values("conv1d.bias") : std::span<const float>(), mixed);
    activate(activation, mixed);
    scan(system, projected.with_cols({inner + channels, heads}), mixed.with_cols({inner, states}),
         mixed.with_cols({inner + states, states}), mixed.with_cols({0, inner}));
  }
  const Matrix gate = all.with_cols({0, inner});
  activate_gated(Activation::kSilu, gate, convolved.with_cols({0, inner}));
  norm.apply(scope, inner / groups, pass, gate);
  pass.project(output_site(*this, scope), gate, {out});
}

}  // namespace tare
