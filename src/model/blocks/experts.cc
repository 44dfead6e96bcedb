#include "model/blocks/experts.h"

#include <cmath>

#include "base/lists.h"
#include "kernels/columns.h"
#include "model/blocks/norm.h"
#include "model/operations.h"
#include "model/tape.h"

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

Scope shared_scope(const Experts& block, Scope scope) {
  if (block.shared_lies_beside) scope.prefix = parent_of(scope.prefix);
  return scope / block.shared_module;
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
    scale_columns(pass, in, pass.weights().values(scope.name(kRouterScale)), scaled);
    scale_by(pass, 1 / std::sqrt(static_cast<float>(in.cols)), scaled);
    in = scaled;
  }
  const Site router = router_site(block, scope);
  pass.project(router, in, {logits});
  pass.require_finite(logits, router.linears[0].module);
}

void run_shared(const Experts& block, const Mlp& shared, const Scope& scope, Pass& pass, ConstMatrix in, Matrix out) {
  shared.forward(shared_scope(block, scope), pass, {}, in, out);
  if (block.shared_gate.empty()) return;
  Pass::Scratch scratch(pass);
  const Matrix gates = scratch.matrix(in.rows, 1);
  pass.project(shared_gate_site(block, scope), in, {gates});
  apply_sigmoid_gates(pass, gates, out);
}

void run_stacked(const Experts& block, const Scope& scope, Pass& pass, int64_t index, Matrix rows) {
  Pass::Scratch scratch(pass);
  const int64_t width = block.expert.width;
  const Matrix inner = scratch.matrix(rows.rows, 2 * width);
  pass.project_expert(stacked_site(block, scope, Split::kOutputs), index, rows, inner);
  const Matrix hidden = block.clipped_gate ? scratch.matrix(rows.rows, width) : inner.with_cols({0, width});
  if (block.clipped_gate) {
    activate_clipped_pairs(pass, inner, static_cast<float>(block.clipped_gate->slope),
                           static_cast<float>(block.clipped_gate->limit), hidden);
  } else {
    activate_gated(pass, block.expert.activation, hidden, inner.with_cols({width, width}));
  }
  pass.project_expert(stacked_site(block, scope, Split::kInputs), index, hidden, rows);
}

}  // namespace

void Experts::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(router_site(*this, scope), scope.input);
  if (!selection_bias.empty())
    inventory.parameters.push_back(
        {scope.name(selection_bias), selection_bias_is_row ? Shape{1, count} : Shape{count}, true});
  if (!expert_table.empty())
    inventory.parameters.push_back(
        {.name = scope.name(expert_table), .shape = {vocabulary, routing.chosen}, .indexes = true});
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
  if (shared) shared->declare(shared_scope(*this, scope), inventory);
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

void Experts::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                      Matrix side) const {
  ExpertsPass experts(*this, scope, in.rows);
  experts.route(pass, in, batch.tokens, 0, out, side);
  Pass::Scratch scratch(pass);
  if (latent_width > 0 || !input_gain.empty()) {
    const Matrix copy = scratch.matrix(in.rows, in.cols);
    copy_into(pass, in, copy);
    in = experts.prepare(pass, copy);
  }
  const Matrix sums = sums_into_side ? side : out;
  const ExpertsPass::Storage storage{
      [&](std::span<const int64_t> tokens, Matrix rows) { gather_rows(pass, in, tokens, rows); },
      [&](std::span<const int64_t> tokens, ConstMatrix rows) { scatter_add_rows(pass, rows, tokens, sums); }};
  for (int64_t index = 0; index < count; ++index) experts.run_expert(pass, index, storage);
}

void ExpertsPass::route(Pass& pass, ConstMatrix in, std::span<const int32_t> ids, int64_t first_token, Matrix out,
                        Matrix side) {
  Pass::Scratch scratch(pass);
  const Matrix logits = scratch.matrix(in.rows, block_.count);
  score(block_, scope_, pass, in, logits);
  Routing::Learned learned;
  if (!block_.selection_bias.empty()) learned.bias = pass.weights().values(scope_.name(block_.selection_bias));
  if (block_.scaled_router) learned.gains = pass.weights().values(scope_.name(kExpertGains));
  std::vector<int64_t> listed;
  if (!block_.expert_table.empty())
    learned.experts = listed =
        look_up_indices(pass.weights().source(), scope_.name(block_.expert_table), ids, block_.count);
  assign_experts(block_.routing, learned, logits, first_token, assignments_);
  if (Tape* tape = pass.tape()) {
    expect(first_token == 0);
    gradients_ = std::make_shared<std::vector<Assignment>>(assignments_);
    tape->note([=, routing = block_.routing, gradients = gradients_] {
      assign_experts_backward(routing, logits, *gradients, tape->gradient(logits));
    });
  }
  if (block_.shared) {
    run_shared(block_, *block_.shared, scope_, pass, in, out);
  } else {
    set_to_zero(pass, out);
  }
  if (block_.sums_into_side) set_to_zero(pass, side.with_cols({0, block_.expert_width(scope_.width)}));
}

void ExpertsPass::append(const ExpertsPass& later) {
  for (size_t expert = 0; expert < assignments_.size(); ++expert) {
    tare::append(assignments_[expert].tokens, later.assignments_[expert].tokens);
    tare::append(assignments_[expert].weights, later.assignments_[expert].weights);
  }
}

Matrix ExpertsPass::prepare(Pass& pass, Matrix rows) const {
  if (!block_.input_gain.empty()) {
    scale_columns(pass, rows, pass.weights().values(scope_.name(block_.input_gain + ".weight")), rows);
  }
  if (block_.latent_width == 0) return rows;
  Pass::Scratch scratch(pass);
  const Matrix narrow = scratch.matrix(rows.rows, block_.latent_width);
  pass.project(narrowing_site(block_, scope_), rows, {narrow});
  copy_into(pass, narrow, rows.with_cols({0, narrow.cols}));
  return rows.with_cols({0, narrow.cols});
}

void ExpertsPass::run_expert(Pass& pass, int64_t expert, const Storage& storage) const {
  if (assignments_.at(expert).tokens.empty()) return;
  for (const Tokens& tokens : batches_of(expert)) {
    Pass::Scratch scratch(pass);
    const Matrix rows = scratch.matrix(tokens.size(), block_.expert_width(scope_.width));
    storage.gather(tokens.indices, rows);
    apply_expert(pass, tokens, rows);
    storage.scatter_add(tokens.indices, rows);
  }
  pass.weights().release_expert();
}

std::vector<ExpertsPass::Tokens> ExpertsPass::batches_of(int64_t expert) const {
  const auto& [tokens, weights] = assignments_.at(expert);
  std::vector<Tokens> batches;
  for (const auto [first, count] : cut(std::ssize(tokens), batch_tokens_)) {
    batches.push_back({expert, std::span(tokens).subspan(first, count), std::span(weights).subspan(first, count)});
  }
  return batches;
}

void ExpertsPass::weigh(Pass& pass, const Tokens& tokens, Matrix rows) const {
  scale_rows(pass, rows, tokens.weights);
  Tape* const tape = pass.tape();
  if (tape == nullptr) return;
  const int64_t first = tokens.indices.data() - assignments_[tokens.expert].tokens.data();
  tape->note([=, expert = tokens.expert, gradients = gradients_, weighted = tape->copy_of(rows)] {
    std::ranges::transform(row_products(weighted, tape->gradient(rows)), (*gradients)[expert].weights.begin() + first,
                           [](const RowProducts& row) { return static_cast<float>(row.mixed); });
  });
}

void ExpertsPass::apply_expert(Pass& pass, const Tokens& tokens, Matrix rows) const {
  pass.record_routed(scope_.name("experts"), tokens.expert, rows.rows);
  if (block_.weighs_input) weigh(pass, tokens, rows);
  if (block_.stacked) {
    run_stacked(block_, scope_, pass, tokens.expert, rows);
  } else {
    separate_expert(block_, scope_).forward(expert_scope(block_, scope_, tokens.expert), pass, {}, rows, rows);
  }
  if (!block_.weighs_input) weigh(pass, tokens, rows);
}

}  // namespace tare
