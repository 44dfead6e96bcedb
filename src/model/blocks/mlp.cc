#include "model/blocks/mlp.h"

#include <limits>

#include "model/operations.h"

namespace tare {
namespace {

int64_t inner_width(const Mlp& block) { return block.gated ? 2 * block.width : block.width; }

Site empty_site(const Mlp& block, Split split) {
  return {.role = block.experts_module.empty() ? Role::kMlp : Role::kExpert,
          .bias = block.bias,
          .split = split,
          .experts_module = block.experts_module};
}

Site input_site(const Mlp& block, const Scope& scope) {
  Site site = empty_site(block, Split::kOutputs);
  const int64_t members = std::ssize(block.input_modules);
  for (const std::string& module : block.input_modules) {
    site.linears.push_back(scope.linear(module, inner_width(block) / members, scope.width, block.transposed));
  }
  if (members > 1) site.fused_module = scope.name(block.fused_module);
  return site;
}

Site output_site(const Mlp& block, const Scope& scope) {
  Site site = empty_site(block, Split::kInputs);
  site.linears = {scope.linear(block.output_module, scope.width, block.width, block.transposed)};
  site.elementwise = true;
  return site;
}

// The up half of a gate is linear, and a ReLU passes positive factors on.
SharedAbsorber up_rows(const Mlp& block, const Site& inputs) {
  if (block.limit != 0) return nullptr;
  const bool squared = !block.gated && block.activation == Activation::kReluSquared;
  if (!block.gated && !squared && block.activation != Activation::kRelu) return nullptr;
  Absorber rows = rows_of(inputs, inputs.linears.size() - 1, inputs.linears.back().rows - block.width);
  rows.power = squared ? 0.5F : 1;
  return std::make_shared<Absorber>(std::move(rows));
}

}  // namespace

void Mlp::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  inventory.add(output_site(*this, scope), up_rows(*this, inventory.sites.back()));
}

void Mlp::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix in, Matrix out) const {
  const Site inputs = input_site(*this, scope);
  const Site output = output_site(*this, scope);
  for (const Range tokens : pass.runs_of(in.rows)) {
    Pass::Scratch scratch(pass);
    const Matrix inner = scratch.matrix(tokens.count, inner_width(*this));
    const Matrix hidden = inner.with_cols({0, width});
    const Matrix up = inner.with_cols({width, inner.cols - width});
    if (input_modules.size() == 1) {
      pass.project(inputs, in.with_rows(tokens), {inner});
    } else {
      pass.project(inputs, in.with_rows(tokens), {hidden, up});
    }
    scale_by(pass, static_cast<float>(gate_scale), hidden);
    if (const auto highest = static_cast<float>(limit); highest != 0) {
      clip(hidden, std::numeric_limits<float>::lowest(), highest);
      clip(up, -highest, highest);
    }
    if (gated) {
      activate_gated(pass, activation, hidden, up);
    } else {
      activate(pass, activation, hidden);
    }
    pass.project(output, hidden, {out.with_rows(tokens)});
  }
}

}  // namespace tare
