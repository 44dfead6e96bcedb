#include "model/model.h"

#include <fmt/format.h>

#include <ranges>

#include "model/blocks/attention.h"
#include "model/blocks/embedded_inputs.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/operations.h"

namespace tare {
namespace {

Scope root(const Model& model) { return {model.prefix, model.width}; }

bool projects(const Model& model) { return model.embedding_width != model.width; }

Site project_in(const Model& model) {
  return {Role::kEmbedding, {root(model).linear("project_in", model.width, model.embedding_width)}};
}

Site project_out(const Model& model) {
  return {Role::kEmbedding, {root(model).linear("project_out", model.embedding_width, model.width)}};
}

MatrixSpec position_table(const Model& model) {
  return {root(model).name(model.position_embedding), model.context + model.position_offset, model.width};
}

template <class Kind>
void limit_window(Block& block, int64_t window) {
  if (block.as<Kind>() == nullptr) return;
  Kind limited = *block.as<Kind>();
  limited.window = limited.window > 0 ? std::min(limited.window, window) : window;
  block = {block.module(), std::move(limited)};
}

}  // namespace

bool Model::has_experts() const {
  return std::ranges::any_of(layers | std::views::join,
                             [](const Branch& branch) { return branch.block.as<Experts>() != nullptr; });
}

int64_t Model::deep_layers() const {
  return std::ranges::count_if(layers | std::views::join,
                               [](const Branch& branch) { return branch.block.as<DeepInputs>() != nullptr; });
}

Scope Model::layer_scope(size_t index) const { return root(*this) / fmt::format("{}.{}", layers_module, index); }

std::string Model::prefixed(const std::string& module) const {
  return is_under(module, root(*this).name(layers_module)) ? missing_prefix + module : module;
}

MatrixSpec Model::embedding_matrix() const { return {root(*this).name(embedding), vocabulary, embedding_width}; }

Inventory Model::inventory() const {
  Inventory inventory;
  inventory.add(embedding_matrix());
  if (!position_embedding.empty()) inventory.add(position_table(*this));
  if (projects(*this)) inventory.add(project_in(*this));
  if (declare_shared) declare_shared(root(*this), inventory);
  for (size_t index = 0; index < layers.size(); ++index) {
    for (const Branch& branch : layers[index]) branch.declare(layer_scope(index), inventory);
  }
  final_norm.declare(root(*this), width, inventory);
  if (projects(*this)) inventory.add(project_out(*this));
  if (tied) {
    inventory.buffers.push_back(own_head().weight_name());
  } else if (!headless) {
    inventory.add(Site{Role::kHead, {own_head()}});
  }
  inventory.carried_modules = towers;
  for (size_t draft = 0; draft < draft_layers.size(); ++draft) {
    inventory.carried_modules.push_back(layer_scope(layers.size() + draft).prefix);
  }
  inventory.carried_modules.emplace_back("mtp");
  inventory.adapters = adapters;
  inventory.split_stacks = split_stacks;
  return inventory;
}

// The layers are laid out as DeepSeek publishes them, each with a copy of the embedding and of the head.
Inventory Model::draft_inventory() const {
  Inventory inventory;
  for (size_t draft = 0; draft < draft_layers.size(); ++draft) {
    const Scope scope = layer_scope(layers.size() + draft);
    inventory.add(scope.linear("embed_tokens", vocabulary, width));
    for (const char* norm : {"enorm", "hnorm", "shared_head.norm"}) {
      final_norm.named(norm).declare(scope, width, inventory);
    }
    inventory.add(scope.linear("eh_proj", width, 2 * width));
    for (const Branch& branch : draft_layers[draft]) branch.declare(scope, inventory);
    inventory.add(scope.linear("shared_head.head", vocabulary, width));
  }
  return inventory;
}

Model Model::wrapped(std::vector<std::string> tower_modules) && {
  prefix = "language_model." + prefix;
  head_module = "language_model." + head_module;
  towers = std::move(tower_modules);
  return std::move(*this);
}

void Model::separate_experts() {
  for (Branch& branch : layers | std::views::join) {
    const auto* experts = branch.block.as<Experts>();
    if (experts == nullptr || !experts->stacked || experts->clipped_gate) continue;
    Experts separate = *experts;
    separate.stacked = false;
    split_stacks = true;
    branch.block = {branch.block.module(), std::move(separate)};
  }
}

void Model::limit_attention(int64_t window) {
  for (std::vector<Layer>* stack : {&layers, &draft_layers}) {
    for (Branch& branch : *stack | std::views::join) {
      limit_window<Attention>(branch.block, window);
      limit_window<LatentAttention>(branch.block, window);
    }
  }
}

void Model::embed(Pass& pass, const Batch& batch, Matrix rows) const {
  const Matrix stream = rows.with_cols({0, width});
  set_to_zero(rows.with_cols({width, rows.cols - width}));
  Pass::Scratch scratch(pass);
  const Matrix embedded = projects(*this) ? scratch.matrix(stream.rows, embedding_width) : stream;
  pass.weights().look_up(embedding_matrix(), {batch.tokens.begin(), batch.tokens.end()}, embedded);
  scale_and_shift(embedded, static_cast<float>(embedding_scale), {});
  take_embeddings(batch, embedded_scale, embedded);
  if (projects(*this)) pass.project(project_in(*this), embedded, {stream});
  if (position_embedding.empty()) return;
  Buffer& buffer = scratch.buffer();
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    const Matrix positions = buffer.device_matrix(sequence.count, width);
    pass.weights().read_rows(position_table(*this), position_offset + batch.first_position(index), positions);
    add_into(positions, stream.with_rows(sequence));
  }
}

void Model::finish(Pass& pass, ConstMatrix stream, Matrix states) const {
  Pass::Scratch scratch(pass);
  const Matrix normed = scratch.matrix(stream.rows, width);
  copy_into(pass, stream, normed);
  final_norm.apply(root(*this), width, pass, normed);
  if (projects(*this)) {
    pass.project(project_out(*this), normed, {states});
  } else {
    copy_into(pass, normed, states);
  }
  scale_by(pass, static_cast<float>(logit_scale), states);
}

}  // namespace tare
