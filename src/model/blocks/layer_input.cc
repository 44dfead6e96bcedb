#include "model/blocks/layer_input.h"

#include <cmath>

#include "model/blocks/embedded_inputs.h"
#include "model/operations.h"

namespace tare {
namespace {

constexpr std::string_view kTable = "embed_tokens_per_layer";

Site embedding_site(const LayerInput& block, const Scope& root) {
  return {Role::kEmbedding, {root.linear("per_layer_model_projection", block.layers * block.size, root.width)}};
}

Site steering_site(MatrixSpec linear) {
  return {.role = Role::kSteering, .linears = {std::move(linear)}, .split = Split::kNone};
}

Site gate_site(const LayerInput& block, const Scope& scope) {
  return steering_site(scope.linear("per_layer_input_gate", block.size, scope.width));
}

Site output_site(const LayerInput& block, const Scope& scope) {
  return steering_site(scope.linear("per_layer_projection", scope.width, block.size));
}

void make_inputs(const LayerInput& block, const Scope& root, Pass& pass, const Batch& batch, Matrix inputs) {
  Pass::Scratch scratch(pass);
  const Matrix embedded = scratch.matrix(inputs.rows, root.width);
  const Matrix own = scratch.matrix(inputs.rows, block.size);
  const MatrixSpec embedding = root.linear("embed_tokens", block.vocabulary, root.width);
  const MatrixSpec parts = root.linear(kTable, block.own_vocabulary * block.layers, block.size);
  std::vector<int64_t> rows(batch.tokens.begin(), batch.tokens.end());
  pass.weights().look_up(embedding, rows, embedded);
  take_embeddings(batch, 1 / std::sqrt(root.width), embedded);
  for (int64_t& row : rows) row = ((row < block.own_vocabulary ? row : 0) * block.layers) + block.layer;
  pass.weights().look_up(parts, rows, own);
  // The embedding's scale, sqrt(width), and the projection's cancel.
  pass.project_expert(embedding_site(block, root), block.layer, embedded, inputs);
  block.norm.apply(root, block.size, pass, inputs);
  scale_by(pass, std::sqrt(static_cast<float>(block.size)), own);
  add_into(pass, own, inputs);
  scale_by(pass, std::sqrt(0.5F), inputs);
}

}  // namespace

void LayerInput::declare_shared(const Scope& root, Inventory& inventory) const {
  inventory.add(root.linear(kTable, own_vocabulary, layers * size));
  inventory.add(embedding_site(*this, root));
  norm.declare(root, size, inventory);
}

void LayerInput::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(gate_site(*this, scope), scope.input);
  inventory.add(output_site(*this, scope));
}

void LayerInput::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  Pass::Scratch scratch(pass);
  const Matrix inputs = scratch.matrix(in.rows, size);
  const Matrix gates = scratch.matrix(in.rows, size);
  make_inputs(*this, {parent_of(parent_of(scope.prefix)), scope.width}, pass, batch, inputs);
  pass.project(gate_site(*this, scope), in, {gates});
  activate_gated(pass, activation, gates, inputs);
  pass.project(output_site(*this, scope), gates, {out});
}

}  // namespace tare
