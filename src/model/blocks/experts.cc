#include "model/blocks/experts.h"

#include <algorithm>

#include "base/threads.h"
#include "kernels/convert.h"

namespace tare {
namespace {

constexpr std::string_view kSelectionBias = "e_score_correction_bias";

Site router_site(const Experts& block, const Scope& scope) {
  return {.role = Role::kRouter,
          .linears = {scope.linear(block.router_module, block.count, scope.width)},
          .bias = block.expert.bias,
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

Scope expert_scope(const Scope& scope, int64_t index) { return scope / "experts" / std::to_string(index); }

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
  if (routing.selection_bias) {
    inventory.parameters.push_back({(scope / router_module).name(kSelectionBias), {count}, true});
  }
  if (stacked) {
    inventory.add(stacked_site(*this, scope, Split::kOutputs), scope.input);
    inventory.add(
        stacked_site(*this, scope, Split::kInputs),
        clipped_gate ? nullptr : std::make_shared<Absorber>(rows_of(inventory.sites.back(), 0, expert.width)));
  } else {
    const Mlp mlp = separate_expert(*this, scope);
    for (int64_t index = 0; index < count; ++index) mlp.declare(expert_scope(scope, index), inventory);
  }
  if (shared) shared->declare(scope / shared_module, inventory);
  ExpertGroup group{.module = scope.name("experts"),
                    .count = count,
                    .width = scope.width,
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
  const Site router = router_site(*this, scope);
  pass.project(router, in, {logits});
  pass.require_finite(logits, router.linears[0].module);
  routing.assign(logits,
                 routing.selection_bias ? pass.weights().values((scope / router_module).name(kSelectionBias))
                                        : std::span<const float>(),
                 first_token, assignments);
  if (shared) {
    shared->forward(scope / shared_module, pass, {}, in, out);
  } else {
    for (int64_t row = 0; row < out.rows; ++row) std::fill_n(out.row(row), out.cols, 0.0F);
  }
}

void Experts::run_expert(const Scope& scope, Pass& pass, int64_t index, std::span<const Choice> choices,
                         Matrix rows) const {
  pass.note_routed(scope.name("experts"), index, rows.rows);
  if (weighs_input) weigh(choices, rows);
  if (stacked) {
    run_stacked(*this, scope, pass, index, rows);
  } else {
    separate_expert(*this, scope).forward(expert_scope(scope, index), pass, {}, rows, rows);
  }
  if (!weighs_input) weigh(choices, rows);
}

void Experts::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix in, Matrix out) const {
  Assignments assignments;
  route(scope, pass, in, 0, assignments, out);
  for (int64_t index = 0; index < count; ++index) {
    const std::vector<Choice>& choices = assignments[index];
    if (choices.empty()) continue;
    Pass::Scratch scratch(pass);
    const Matrix rows = scratch.matrix(std::ssize(choices), in.cols);
    for (int64_t row = 0; row < rows.rows; ++row) {
      copy_into(in.with_rows({choices[row].token, 1}), rows.with_rows({row, 1}));
    }
    run_expert(scope, pass, index, choices, rows);
    for (int64_t row = 0; row < rows.rows; ++row) {
      add_into(rows.with_rows({row, 1}), out.with_rows({choices[row].token, 1}));
    }
    pass.weights().release_expert();
  }
}

}  // namespace tare
