#include "layouts/stored_names.h"

#include <algorithm>

namespace tare {
namespace {

bool has_module(const TensorSet& tensors, const std::string& module) {
  return std::ranges::any_of(tensors.tensors(),
                             [&](const TensorInfo& tensor) { return is_under(tensor.name, module); });
}

// transformers 5 holds a multimodal model as model.language_model, and may save it so. A decoder may also have been
// taken out of one and have kept its prefix.
void adopt_prefix(Model& model, const TensorSet& tensors) {
  const std::string declared = model.prefix;
  for (const std::string& prefix :
       {declared, std::string("model.language_model"), std::string("language_model.model"), std::string("model")}) {
    model.prefix = prefix;
    if (tensors.find(model.embedding_matrix().weight_name()) == nullptr) continue;
    if (prefix != declared) {
      model.head_module = prefix.starts_with("language_model.") ? "language_model.lm_head" : "lm_head";
    }
    for (std::string& tower : model.towers) {
      if (has_module(tensors, "model." + tower)) tower.insert(0, "model.");
    }
    return;
  }
  model.prefix = declared;
}

// A model that was saved without its head lacks the first part of every name, as GPT-2 and OPT do.
void restore_prefix(const Model& model, TensorSet& tensors) {
  const std::string embedding = model.embedding_matrix().weight_name();
  const std::string prefix = embedding.substr(0, embedding.find('.') + 1);
  if (tensors.find(embedding) != nullptr || tensors.find(embedding.substr(prefix.size())) == nullptr) return;
  tensors.rename([&](const std::string& name) { return is_under(name, model.head_module) ? name : prefix + name; });
}

// Of a tied pair, safetensors' own save_model keeps the name that sorts first, which is the head's.
void restore_embedding(const Model& model, TensorSet& tensors) {
  const std::string embedding = model.embedding_matrix().weight_name();
  if (!model.tied || tensors.find(embedding) != nullptr) return;
  const std::string head = model.own_head().weight_name();
  tensors.rename([&](const std::string& name) { return name == head ? embedding : name; });
}

void apply_renames(const Model& model, TensorSet& tensors) {
  if (model.renames.empty()) return;
  tensors.rename([&](std::string name) {
    for (const auto& [from, to] : model.renames) {
      if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
    }
    return name;
  });
}

}  // namespace

void reconcile_names(Model& model, TensorSet& tensors) {
  apply_renames(model, tensors);
  adopt_prefix(model, tensors);
  restore_prefix(model, tensors);
  if (model.tied_if_headless && tensors.find(model.own_head().weight_name()) == nullptr) model.tied = true;
  restore_embedding(model, tensors);
}

}  // namespace tare
