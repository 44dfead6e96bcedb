#include "plan/infer_architecture.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"
#include "model/conventions.h"
#include "plan/pattern.h"

namespace tare {
namespace {

[[noreturn]] void refuse(const TensorInfo& tensor, const std::string& cause) {
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = "tare does not know this architecture, and " + cause,
               .remedy = "use a model of a family that tare knows"});
}

std::string joined(NameParts parts) { return fmt::format("{}", fmt::join(parts, ".")); }

// Sorts the tensors so that layer 2 comes before layer 10.
std::vector<const TensorInfo*> in_natural_order(std::span<const TensorInfo> tensors) {
  std::vector<std::pair<std::string, const TensorInfo*>> keyed;
  for (const TensorInfo& tensor : tensors) {
    std::string key;
    for (const std::string_view part : split(tensor.name, '.')) {
      key += fmt::format("{:0>{}}.", part, is_number(part) ? 12 : 1);
    }
    keyed.emplace_back(std::move(key), &tensor);
  }
  std::ranges::sort(keyed);
  return mapped(keyed, [](const auto& entry) { return entry.second; });
}

class InventoryBuilder {
 public:
  explicit InventoryBuilder(const Field& config) {
    const Field text = config["text_config"].or_else(config);
    layer_count_ = text["num_hidden_layers"].or_else(text["n_layers"]).count_or(INT64_MAX);
    if (const Field heads = text["num_attention_heads"]; heads.json().is_number_integer()) {
      const Field keys = text["num_key_value_heads"];
      inventory_.head_counts.push_back({heads.count(), keys.json().is_number_integer() ? keys.count() : heads.count()});
    }
    inventory_.carries_the_rest = true;
  }

  void see(const TensorInfo& tensor) {
    const std::string module = module_of(tensor.name);
    const std::vector<std::string_view> parts = split(module, '.');
    for (size_t i = 0; i + 1 < parts.size() || (i < parts.size() && module != tensor.name); ++i) {
      const bool numbered = i + 1 < parts.size() && names_layers(parts[i]) && is_number(parts[i + 1]);
      if (names_carried_module(parts[i]) || (numbered && is_past_last_layer(parts[i + 1]))) {
        carried_.insert(joined(NameParts(parts).first(numbered ? i + 2 : i + 1)));
        return;
      }
      if (!numbered) continue;
      require_one_stack(tensor, joined(NameParts(parts).first(i + 1)));
      if (i + 2 < parts.size()) see_in_layer(tensor, module, NameParts(parts).subspan(i + 2));
      return;
    }
    if (is_matrix(tensor) && !names_table(parts.back())) add_site({Role::kHead, {matrix_of(tensor)}}, tensor);
  }

  Inventory finish(const Field& config) && {
    if (layers_.empty()) {
      config.fail("tare does not know this architecture, and finds no numbered layers among its tensors",
                  "use a model of a family that tare knows");
    }
    inventory_.carried_modules.assign(carried_.begin(), carried_.end());
    for (Site& site : inventory_.sites) {
      if (site.linears.size() == 1) site.fused_module.clear();
    }
    return std::move(inventory_);
  }

 private:
  static bool is_matrix(const TensorInfo& tensor) {
    return tensor.shape.size() == 2 && tensor.name.ends_with(".weight") && tensor.bytes() > 0;
  }
  static MatrixSpec matrix_of(const TensorInfo& tensor) {
    return {module_of(tensor.name), tensor.shape[0], tensor.shape[1]};
  }

  bool is_past_last_layer(std::string_view number) const {
    int64_t index = 0;
    std::from_chars(number.begin(), number.end(), index);
    return index >= layer_count_;
  }

  void require_one_stack(const TensorInfo& tensor, const std::string& layers) {
    if (layers_.empty()) layers_ = layers;
    if (layers != layers_) refuse(tensor, fmt::format("cannot tell whether {} or {} is its decoder", layers, layers_));
  }

  void add_site(Site site, const TensorInfo& tensor) {
    inventory_.parameters.push_back({tensor.name, tensor.shape});
    if (!site.fused_module.empty()) {
      const auto [entry, added] = fused_.emplace(site.fused_module, inventory_.sites.size());
      if (!added) {
        Site& group = inventory_.sites[entry->second];
        group.unclear |= group.linears[0].cols != site.linears[0].cols;  // They cannot be reading one input.
        group.linears.push_back(site.linears[0]);
        return;
      }
    }
    inventory_.sites.push_back(std::move(site));
  }

  void see_in_layer(const TensorInfo& tensor, const std::string& module, NameParts parts) {
    const std::string_view leaf = parts.back();
    if (names_table(leaf) || tensor.shape.size() < 2 || leaf.ends_with("bias")) return;
    Site site{.role = role_by_name(parts)};
    if (site.role == Role::kExpert) site.experts_module = module.substr(0, module.find(".experts")) + ".experts";
    const bool stack =
        tensor.shape.size() == 3 && tensor.bytes() > 0 &&
        (tensor.name == site.experts_module + ".gate_up_proj" || tensor.name == site.experts_module + ".down_proj");
    if (stack) {
      site.linears = {{module, tensor.shape[0] * tensor.shape[2], tensor.shape[1], true, tensor.shape[0]}};
    } else if (is_matrix(tensor)) {
      site.linears = {matrix_of(tensor)};
    } else {
      // Passing over them would leave most of a model as floats.
      const bool many_matrices =
          tensor.shape.size() > 2 && std::ranges::min(tensor.shape) > 1 && tensor.shape.back() >= 16;
      if (site.role == Role::kExpert || many_matrices) {
        refuse(tensor, "cannot tell which axis of this tensor is the input");
      }
      return;
    }
    const LinearName* name = find_linear_name(leaf);
    site.unclear = name == nullptr;
    if (name != nullptr) site.split = name->split;
    if (name != nullptr && !name->fused.empty()) {
      site.fused_module = module.substr(0, module.size() - leaf.size()).append(name->fused);
    }
    add_site(std::move(site), tensor);
  }

  int64_t layer_count_;
  std::string layers_;
  Inventory inventory_;
  std::set<std::string> carried_;
  std::unordered_map<std::string, size_t> fused_;  // The index of each group's site.
};

}  // namespace

std::vector<ExpertGroup> infer_expert_groups(std::span<const TensorInfo> tensors) {
  std::map<std::string, const TensorInfo*> stacks;
  for (const TensorInfo& tensor : tensors) {
    if (tensor.shape.size() > 1 && tensor.name.find(".experts.") != std::string::npos) {
      stacks.emplace(module_of(tensor.name), &tensor);
    }
  }
  std::vector<ExpertGroup> groups;
  for (const auto& [name, tensor] : stacks) {
    if (!name.ends_with(".experts.gate_up_proj") && !name.ends_with(".experts.down_proj")) continue;
    const std::string module = parent_of(name);
    const auto first = stacks.find(module + ".gate_up_proj");
    const auto second = stacks.find(module + ".down_proj");
    if (first == stacks.end() || second == stacks.end() || tensor->shape.size() != 3 || tensor->bytes() == 0) {
      refuse(*tensor, "cannot tell the orientation of experts that are not stacked as gate_up_proj and down_proj");
    }
    if (tensor != first->second) continue;
    const Shape& up = tensor->shape;
    const bool inputs_first = second->second->shape == Shape{up[0], up[2] / 2, up[1]};
    if (!inputs_first && stacks.contains(name + "_bias")) refuse(*tensor, "cannot tell how its experts' biases divide");
    groups.push_back({.module = module,
                      .count = up[0],
                      .width = up[inputs_first ? 1 : 2],
                      .inner_width = up[inputs_first ? 2 : 1] / 2,
                      .stacked = inputs_first,
                      .parts = {"gate_proj", "up_proj", "down_proj"}});
  }
  return groups;
}

Inventory infer_inventory(const Field& config, std::span<const TensorInfo> tensors) {
  InventoryBuilder builder(config);
  for (const TensorInfo* tensor : in_natural_order(tensors)) builder.see(*tensor);
  return std::move(builder).finish(config);
}

std::string describe_inference(const Inventory& inventory) {
  const auto leaves = [](const Site& site) {
    const auto leaf = [](const MatrixSpec& linear) { return leaf_of(linear.module); };
    return fmt::format("{}", fmt::join(mapped(site.linears, leaf), "+"));
  };
  std::set<std::string> fused;
  std::set<std::string> kept;
  std::set<std::string> expert_layers;
  for (const Site& site : inventory.sites) {
    if (site.role == Role::kExpert) expert_layers.insert(site.experts_module);
    if (!is_quantizable(site.role)) {
      kept.insert(leaves(site));
    } else if (site.linears.size() > 1) {
      fused.insert(leaves(site));
    }
  }
  kept.insert(inventory.carried_modules.begin(), inventory.carried_modules.end());
  const auto listed = [](const std::set<std::string>& names) {
    return names.empty() ? "none" : comma_list({names.begin(), names.end()});
  };
  return fmt::format("fused groups: {}; routers and others that stay floats: {}; layers with experts: {}",
                     listed(fused), listed(kept), expert_layers.size());
}

}  // namespace tare
