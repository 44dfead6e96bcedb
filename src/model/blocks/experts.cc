#include "model/blocks/experts.h"

#include <algorithm>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "model/blocks/norm.h"

namespace tare {
namespace {

constexpr std::string_view kRouterScale = "router.scale";
constexpr std::string_view kExpertGains = "router.per_expert_scale";

Site router_site(const Experts& block, const Scope& scope) {
  return {.role = Role::kRouter,
          .linears = {scope.linear(block.router_module, block.count, scope.width)},
          .bias = block.expert.bias,
          .split = Split::kNone};
}

Site shared_gate_site(const Experts& block, const Scope& scope) {
  return {.role = Role::kRouter, .linears = {scope.linear(block.shared_gate, 1, scope.width)}, .split = Split::kNone};
}

Site narrowing_site(const Experts& block, const Scope& scope) {
  return {.role = Role::kMlp,
          .linears = {scope.linear("fc1_latent_proj", block.latent_width, scope.width)},
          .split = Split::kNone};
}

Site stacked_site(const Experts& block, const Scope& scope, Split split) {
  const Scope experts = scope / "experts";
  MatrixSpec matrix = split == Split::kOutputs
                          ? experts.linear("gate_up_proj", block.count * 2 * block.expert.width, scope.width, true)
                          : experts.linear("down_proj", block.count * scope.width, block.expert.width, true);
  matrix.stacked = block.count;
  return {.role = Role::kExpert,
          .linears = {matrix},
          .bias = block.expert.bias,
          .split = split,
          .experts_module = experts.prefix};
}

Mlp separate_expert(const Experts& block, const Scope& scope) {
  Mlp mlp = block.expert;
  mlp.experts_module = scope.name("experts");
  return mlp;
}

Scope expert_scope(const Experts& block, const Scope& scope, int64_t index) {
  return {(scope / "experts").name(std::to_string(index)), block.expert_width(scope.width), scope.input};
}

// Declares what lies between the block's input and the experts', and returns the latter's absorber.
SharedAbsorber declare_preparation(const Experts& block, const Scope& scope, Inventory& inventory) {
  if (block.latent_width > 0) {
    inventory.add(narrowing_site(block, scope), scope.input);
    return std::make_shared<Absorber>(rows_of(inventory.sites.back(), 0, 0));
  }
  const Norm gain{.module = block.input_gain};
  gain.declare(scope, scope.width, inventory);
  return gain ? gain.absorber(scope) : scope.input;
}

void score(const Experts& block, const Scope& scope, Pass& pass, ConstMatrix in, Matrix logits) {
  Pass::Scratch scratch(pass);
  if (block.scaled_router) {
    const Matrix scaled = scratch.matrix(in.rows, in.cols);
    scale_columns(in, pass.weights().values(scope.name(kRouterScale)), scaled);
    scale_and_shift(scaled, 1 / std::sqrt(static_cast<float>(in.cols)), {});
    in = scaled;
  }
  const Site router = router_site(block, scope);
  pass.project(router, in, {logits});
  pass.require_finite(logits, router.linears[0].module);
}

void run_shared(const Experts& block, const Mlp& shared, const Scope& scope, Pass& pass, ConstMatrix in, Matrix out) {
  shared.forward(scope / block.shared_module, pass, {}, in, out);
  if (block.shared_gate.empty()) return;
  Pass::Scratch scratch(pass);
  const Matrix gates = scratch.matrix(in.rows, 1);
  pass.project(shared_gate_site(block, scope), in, {gates});
  parallel_rows(
      out, [&](int64_t row) { scale_and_shift(out.with_rows({row, 1}), 1 / (1 + std::exp(-*gates.row(row))), {}); });
}

void run_stacked(const Experts& block, const Scope& scope, Pass& pass, int64_t index, Matrix rows) {
  Pass::Scratch scratch(pass);
  const int64_t width = block.expert.width;
  const Matrix inner = scratch.matrix(rows.rows, 2 * width);
  pass.project_expert(stacked_site(block, scope, Split::kOutputs), index, rows, inner);
  const Matrix hidden = block.clipped_gate ? scratch.matrix(rows.rows, width) : inner.with_cols({0, width});
  if (block.clipped_gate) {
    activate_clipped_pairs(inner, static_cast<float>(block.clipped_gate->slope),
                           static_cast<float>(block.clipped_gate->limit), hidden);
  } else {
    activate_gated(block.expert.activation, hidden, inner.with_cols({width, width}));
  }
  pass.project_expert(stacked_site(block, scope, Split::kInputs), index, hidden, rows);
}

void weigh(std::span<const Choice> choices, Matrix rows) {
  parallel_rows(rows, [&](int64_t row) {
    std::transform(rows.row(row), rows.row(row) + rows.cols, rows.row(row),
                   [weight = choices[row].weight](float value) { return value * weight; });
  });
}

}  // namespace

void Experts::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(router_site(*this, scope), scope.input);
  if (!selection_bias.empty()) inventory.parameters.push_back({scope.name(selection_bias), {count}, true});
  if (scaled_router) {
    inventory.parameters.push_back({scope.name(kRouterScale), {scope.width}});
    inventory.parameters.push_back({scope.name(kExpertGains), {count}});
  }
  const Scope prepared{scope.prefix, scope.width, declare_preparation(*this, scope, inventory)};
  if (stacked) {
    inventory.add(stacked_site(*this, scope, Split::kOutputs), prepared.input);
    inventory.add(
        stacked_site(*this, scope, Split::kInputs),
        clipped_gate ? nullptr : std::make_shared<Absorber>(rows_of(inventory.sites.back(), 0, expert.width)));
  } else {
    const Mlp mlp = separate_expert(*this, scope);
    for (int64_t index = 0; index < count; ++index) mlp.declare(expert_scope(*this, prepared, index), inventory);
  }
  if (shared) shared->declare(scope / shared_module, inventory);
  if (!shared_gate.empty()) inventory.add(shared_gate_site(*this, scope), scope.input);
  ExpertGroup group{.module = scope.name("experts"),
                    .count = count,
                    .width = expert_width(scope.width),
                    .inner_width = expert.width,
                    .stacked = stacked,
                    .parts = expert.input_modules,
                    .alternating = clipped_gate.has_value()};
  group.parts.push_back(expert.output_module);
  inventory.expert_groups.push_back(std::move(group));
}

void Experts::route(const Scope& scope, Pass& pass, ConstMatrix in, int64_t first_token, Assignments& assignments,
                    Matrix out) const {
  Pass::Scratch scratch(pass);
  const Matrix logits = scratch.matrix(in.rows, count);
  score(*this, scope, pass, in, logits);
  Routing::Learned learned;
  if (!selection_bias.empty()) learned.bias = pass.weights().values(scope.name(selection_bias));
  if (scaled_router) learned.gains = pass.weights().values(scope.name(kExpertGains));
  routing.assign(logits, learned, first_token, assignments);
  if (shared) {
    run_shared(*this, *shared, scope, pass, in, out);
  } else {
    set_to_zero(out);
  }
}

Matrix Experts::prepare(const Scope& scope, Pass& pass, Matrix rows) const {
  if (!input_gain.empty()) scale_columns(rows, pass.weights().values(scope.name(input_gain + ".weight")), rows);
  if (latent_width == 0) return rows;
  Pass::Scratch scratch(pass);
  const Matrix narrow = scratch.matrix(rows.rows, latent_width);
  pass.project(narrowing_site(*this, scope), rows, {narrow});
  copy_into(narrow, rows.with_cols({0, latent_width}));
  return rows.with_cols({0, latent_width});
}

void Experts::run_expert(const Scope& scope, Pass& pass, int64_t index, std::span<const Choice> choices,
                         Matrix rows) const {
  pass.note_routed(scope.name("experts"), index, rows.rows);
  if (weighs_input) weigh(choices, rows);
  if (stacked) {
    run_stacked(*this, scope, pass, index, rows);
  } else {
    separate_expert(*this, scope).forward(expert_scope(*this, scope, index), pass, {}, rows, rows);
  }
  if (!weighs_input) weigh(choices, rows);
}

void Experts::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix in, Matrix out,
                      Matrix notes) const {
  Assignments assignments;
  route(scope, pass, in, 0, assignments, out);
  Pass::Scratch whole(pass);
  ConstMatrix inputs = in;
  if (latent_width > 0 || !input_gain.empty()) {
    const Matrix copy = whole.matrix(in.rows, in.cols);
    copy_into(in, copy);
    inputs = prepare(scope, pass, copy);
  }
  const Matrix sums = sums_into_notes ? notes.with_cols({0, inputs.cols}) : out;
  if (sums_into_notes) set_to_zero(sums);
  for (int64_t index = 0; index < count; ++index) {
    const std::vector<Choice>& choices = assignments[index];
    if (choices.empty()) continue;
    Pass::Scratch scratch(pass);
    const Matrix rows = scratch.matrix(std::ssize(choices), inputs.cols);
    for (int64_t row = 0; row < rows.rows; ++row) {
      copy_into(inputs.with_rows({choices[row].token, 1}), rows.with_rows({row, 1}));
    }
    run_expert(scope, pass, index, choices, rows);
    for (int64_t row = 0; row < rows.rows; ++row) {
      add_into(rows.with_rows({row, 1}), sums.with_rows({choices[row].token, 1}));
    }
    pass.weights().release_expert();
  }
}

}  // namespace tare
