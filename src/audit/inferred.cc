// Checks a model of an unknown family for missing layers, linears, experts and heads.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "audit/checks.h"
#include "base/strings.h"
#include "layouts/stored_names.h"
#include "model/conventions.h"

namespace tare {
namespace {

constexpr int64_t kMostCounted = 4096;

// Returns the first plausible count under one of the keys, or 0.
int64_t declared_count(const Checkpoint& checkpoint, std::initializer_list<std::string_view> keys) {
  const Field text = checkpoint.config["text_config"].or_else(checkpoint.config);
  for (const std::string_view key : keys) {
    const auto* count = text[key].json().get_ptr<const int64_t*>();
    if (count != nullptr && *count > 0 && *count <= kMostCounted) return *count;
  }
  return 0;
}

int64_t number_in(std::string_view part) {
  return is_number(part) && part.size() <= 4 ? std::stoll(std::string(part)) : -1;
}

void check_layers(const Checkpoint& checkpoint, Findings& findings) {
  const auto site = std::ranges::find_if(checkpoint.inventory.sites, is_quantizable, &Site::role);
  if (site == checkpoint.inventory.sites.end()) return;
  std::string prefix;
  for (const std::string_view part : split(site->unit(), '.')) {
    if (is_number(part)) break;
    prefix.append(part) += '.';
  }
  std::set<int64_t> stored;
  for (const TensorInfo& tensor : checkpoint.weights->tensors()) {
    if (!tensor.name.starts_with(prefix)) continue;
    stored.insert(number_in(split(std::string_view(tensor.name).substr(prefix.size()), '.')[0]));
  }
  for (int64_t layer = 0; layer < declared_count(checkpoint, {"num_hidden_layers", "n_layers", "n_layer"}); ++layer) {
    if (!stored.contains(layer)) {
      findings.error(checkpoint.config.file(), prefix + std::to_string(layer),
                     "it declares this layer, but all its tensors are missing");
    }
  }
}

// Some models' later layers have no keys or values of their own, but every block has an output.
void check_blocks(const Checkpoint& checkpoint, Findings& findings) {
  std::map<std::string, std::set<std::string>> blocks;
  for (const Site& site : checkpoint.inventory.sites) {
    if (!is_quantizable(site.role) || site.role == Role::kExpert) continue;
    for (const MatrixSpec& linear : site.linears) blocks[parent_of(linear.module)].insert(leaf_of(linear.module));
  }
  std::map<std::pair<std::string, std::set<std::string>>, std::string> kinds;  // Each with an example.
  for (const auto& [block, leaves] : blocks) kinds.emplace(std::pair(leaf_of(block), leaves), block);
  for (const auto& [block, leaves] : blocks) {
    for (const auto& [kind, example] : kinds) {
      if (kind.first != leaf_of(block) || kind.second.size() != leaves.size() + 1) continue;
      std::vector<std::string> lacking;
      std::ranges::set_difference(kind.second, leaves, std::back_inserter(lacking));
      if (lacking.size() != 1 || find_linear_name(lacking[0]) == nullptr) continue;
      const bool may_be_shared = lacking[0] == "k_proj" || lacking[0] == "v_proj";
      findings.add({!may_be_shared, checkpoint.folder, fmt::format("{}.{}.weight", block, lacking[0]),
                    fmt::format("this tensor is missing, but {} has one", example), may_be_shared});
    }
  }
}

void check_experts(const Checkpoint& checkpoint, Findings& findings) {
  std::map<std::string, std::map<std::string, std::set<int64_t>>> layers;  // The experts that have each linear.
  for (const Site& site : checkpoint.inventory.sites) {
    for (const MatrixSpec& linear : site.linears) {
      const int64_t expert = number_in(leaf_of(parent_of(linear.module)));
      if (site.role == Role::kExpert && linear.stacked == 0 && expert >= 0) {
        layers[site.experts_module][leaf_of(linear.module)].insert(expert);
      }
    }
  }
  for (const auto& [module, linears] : layers) {
    int64_t count = declared_count(checkpoint, {"n_routed_experts", "num_local_experts", "num_experts"});
    for (const auto& [leaf, experts] : linears) count = std::max(count, *experts.rbegin() + 1);
    for (const auto& [leaf, experts] : linears) {
      for (int64_t expert = 0; expert < count; ++expert) {
        if (!experts.contains(expert)) {
          findings.error(checkpoint.folder, fmt::format("{}.{}.{}.weight", module, expert, leaf),
                         "this tensor is missing, but the layer's other experts have one");
        }
      }
    }
  }
}

const TensorInfo* find_table(const WeightSource& source, std::initializer_list<std::string_view> leaves) {
  const TensorInfo* found = nullptr;
  for (const TensorInfo& tensor : source.tensors()) {
    if (tensor.shape.size() != 2 || leaf_of(tensor.name) != "weight") continue;
    if (!contains(leaves, leaf_of(parent_of(tensor.name)))) continue;
    if (found == nullptr || tensor.name.size() < found->name.size()) found = &tensor;
  }
  return found;
}

void check_inferred_tie(const Checkpoint& checkpoint, Findings& findings) {
  const Field tied =
      checkpoint.config["tie_word_embeddings"].or_else(checkpoint.config["text_config"]["tie_word_embeddings"]);
  const TensorInfo* embedding = find_table(*checkpoint.weights, {"embed_tokens", "wte", "word_embeddings",
                                                                 "tok_embeddings", "embed_in", "embeddings", "embed"});
  const TensorInfo* head = find_table(*checkpoint.weights, {"lm_head", "head", "embed_out", "output", "output_layer"});
  if (!tied.present() || embedding == nullptr) {
    findings.skip("whether the head is tied to the embedding as declared",
                  "config.json does not say, or no tensor is named like an embedding");
  } else if (!tied.boolean() && head == nullptr && is_for_generation(checkpoint.config, checkpoint.folder)) {
    findings.error(checkpoint.config.file(), "lm_head.weight",
                   "this tensor is missing, but the head is not tied to " + located(*embedding));
  } else if (tied.boolean() && head != nullptr) {
    check_tie(*checkpoint.weights, *head, *embedding, findings.complain());
  }
}

// As for a known family, it is an error only if the layer was there when the exclusions were written.
void check_inferred_draft(const Checkpoint& checkpoint, Findings& findings) {
  const Field text = checkpoint.config["text_config"].or_else(checkpoint.config);
  if (text["num_nextn_predict_layers"].or_else(text["mtp_num_hidden_layers"]).integer_or(0) <= 0) return;
  const std::string layer = fmt::format("layers.{}", text["num_hidden_layers"].integer_or(0));
  const auto names_draft = [&](std::string name) {
    std::erase(name, '\\');
    return name.find("mtp") != std::string::npos || name.ends_with(layer) ||
           std::ranges::any_of(std::string_view(".*("),
                               [&](char next) { return name.find(layer + next) != std::string::npos; });
  };
  if (std::ranges::any_of(checkpoint.weights->tensors(), names_draft, &TensorInfo::name)) return;
  for (const Declaration& declaration : checkpoint.declarations) {
    const auto entry = std::ranges::find_if(declaration.exclusions, names_draft);
    if (entry == declaration.exclusions.end()) continue;
    findings.error(declaration.file, *entry,
                   "this MTP layer is in the list of exclusions, but its tensors are missing");
    return;
  }
  findings.add({.is_error = false,
                .file = checkpoint.config.file(),
                .message = "it declares an MTP layer that is not stored, so MTP decoding will not work",
                .is_suspicion = true});
}

}  // namespace

void audit_inferred(const Checkpoint& checkpoint, Findings& findings) {
  for (const auto check : {check_layers, check_blocks, check_experts, check_inferred_tie, check_inferred_draft}) {
    findings.attempt([&] { check(checkpoint, findings); });
  }
}

}  // namespace tare
