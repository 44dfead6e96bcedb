// Sums up what a checkpoint asks of an engine. A plan and the checkpoint that it becomes have the same Usage.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/lists.h"
#include "layouts/checkpoint.h"

namespace tare {

// One kind of layer as engines build it: a linear, a fused group, or one product of a layer's experts.
struct Use {
  Scheme scheme;  // Empty among Usage::floats.
  std::string variant;
  Role role = Role::kMlp;
  Split split = Split::kOutputs;
  std::string name;           // The last part of its first member's name, such as q_proj.
  std::string block;          // The part before that, such as self_attn or shared_experts.
  std::vector<int64_t> rows;  // Each member's outputs, for one expert. Empty if no model is known.
  int64_t cols = 0;
  bool biased = false;
  bool stacked = false;
  bool transposed = false;
  bool pre_scaled = false;
  bool unequal_scales = false;  // Its members' weights have a tensor scale each, and those differ.

  bool is_expert() const { return role == Role::kExpert; }
  bool is_qkv() const { return role == Role::kAttention && split == Split::kOutputs; }
  bool is(std::initializer_list<std::string_view> schemes) const { return contains(schemes, scheme.name); }

  bool operator==(const Use&) const = default;
};

enum class CacheScales : uint8_t { kNone, kOnes, kCalibrated };

struct Usage {
  const Layout* layout = &plain_layout();
  bool restated = false;            // See Safeguards.
  bool lists_fused = false;         // Its list of quantized layers names the fused groups too.
  bool lists_only_wrapped = false;  // That list lacks the names that a multimodal model's decoder has by itself.
  bool is_whole = true;             // False if it asks for something that tare does not implement.

  Field config{Json(), ""};
  std::string family;       // config.json's model_type. Empty if no model is known.
  std::string text_family;  // The decoder's model_type, which differs in a multimodal model.
  std::string architecture;
  std::string dialect;             // See Declaration.
  bool is_in_any_wrapper = false;  // See Model.
  bool is_known = false;           // Whether tare has the family.
  DType float_type = DType::kBf16;
  bool split_stacks = false;  // See Inventory.
  std::vector<HeadCounts> head_counts;
  std::vector<int64_t> head_sizes;  // The KV cache's distinct head sizes; 0 for a latent cache.

  std::vector<Use> uses;    // The quantized layers, each kind once.
  std::vector<Use> floats;  // The layers that stay floats.
  const CacheScheme* cache = nullptr;
  CacheScales cache_scales = CacheScales::kCalibrated;
  bool has_unscaled_cache = false;  // Some layer's cache has no place for scales.

  int64_t files = 1;             // This counts those that hold the weights.
  int64_t weight_bytes = 0;      // With floats at 16 bits, as on a GPU; 0 if it is not known.
  int64_t values_per_token = 0;  // The KV cache's values, over all layers.

  // Whether the model or its decoder is of one of these families.
  bool is(std::initializer_list<std::string_view> families) const;
  bool is_mixed() const;
  bool has_experts() const;
  bool has_float_experts() const { return std::ranges::any_of(floats, &Use::is_expert); }
};

Usage usage_of(const Checkpoint& checkpoint);
Usage usage_of(const Plan& plan, const Layout& layout, const Checkpoint& source);
// This one is for a config without weights. `imagined` is the model that it implies, or null if that is not known.
Usage usage_of(std::span<const Declaration> declarations, const Field& config, const Checkpoint* imagined);

}  // namespace tare
