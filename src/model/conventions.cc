#include "model/conventions.h"

#include <algorithm>
#include <array>
#include <initializer_list>

#include "base/lists.h"
#include "base/named.h"

namespace tare {
namespace {

constexpr Split kOutputs = Split::kOutputs;
constexpr Split kInputs = Split::kInputs;
constexpr Split kNone = Split::kNone;

constexpr auto kLinears = std::to_array<LinearName>({
    {"q_proj", kOutputs, "qkv_proj"},
    {"k_proj", kOutputs, "qkv_proj"},
    {"v_proj", kOutputs, "qkv_proj"},
    {"wq", kOutputs, "wqkv"},
    {"wk", kOutputs, "wqkv"},
    {"wv", kOutputs, "wqkv"},
    {"gate_proj", kOutputs, "gate_up_proj"},
    {"up_proj", kOutputs, "gate_up_proj"},
    {"w1", kOutputs, "gate_up_proj"},
    {"w3", kOutputs, "gate_up_proj"},
    {"in_proj_qkv", kOutputs, "in_proj_qkvz"},
    {"in_proj_z", kOutputs, "in_proj_qkvz"},
    {"q_a_proj", kNone, "fused_qkv_a_proj", true},
    {"kv_a_proj_with_mqa", kNone, "fused_qkv_a_proj", true},
    {"wq_a", kNone, "fused_qkv_a_proj", true},
    {"wkv_a_with_mqa", kNone, "fused_qkv_a_proj", true},
    {"wkv_a", kNone, "fused_qkv_a_proj", true},
    {"wkv", kNone, "fused_qkv_a_proj", true},
    {"q_b_proj", kOutputs, "", true},
    {"wq_b", kOutputs, "", true},
    {"qkv_proj"},
    {"wqkv"},
    {"query_key_value"},
    {"gate_up_proj"},
    {"in_proj"},
    {"in_proj_qkvz"},
    {"fc1"},
    {"fc_in"},
    {"dense_h_to_4h"},
    {"o_proj", kInputs},
    {"out_proj", kInputs},
    {"wo", kInputs},
    {"dense", kInputs},
    {"down_proj", kInputs},
    {"w2", kInputs},
    {"fc2", kInputs},
    {"fc_out", kInputs},
    {"dense_4h_to_h", kInputs},
});

bool is_one_of(std::string_view part, std::initializer_list<std::string_view> names) { return contains(names, part); }

bool has_part(NameParts parts, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return is_one_of(part, names); });
}

bool holds_word(std::string_view part, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return part.find(word) != std::string_view::npos; });
}

}  // namespace

const LinearName* find_linear_name(std::string_view leaf) { return find_named(kLinears, leaf); }

Role role_by_name(NameParts parts) {
  const std::string_view leaf = parts.back();
  if (is_one_of(leaf, {"kv_b_proj", "wkv_b"})) return Role::kAbsorbed;
  // Routers share this role with the small projections that steer a block, which engines load unquantized.
  if (has_part(parts, {"gate", "router", "shared_expert_gate", "indexer", "compressor"}) ||
      is_one_of(leaf, {"in_proj_a", "in_proj_b", "in_proj_ba", "dt_proj", "x_proj"})) {
    return Role::kRouter;
  }
  if (has_part(parts, {"experts"})) return Role::kExpert;
  if (has_part(parts, {"mlp", "ffn", "feed_forward", "shared_expert", "shared_experts", "shared_mlp", "fc1", "fc2"}) ||
      is_one_of(leaf, {"up_proj", "down_proj"})) {
    return Role::kMlp;
  }
  const LinearName* name = find_linear_name(leaf);
  return name != nullptr && name->latent ? Role::kLatentAttention : Role::kAttention;
}

bool names_layers(std::string_view part) { return is_one_of(part, {"layers", "layer", "blocks", "block", "h"}); }

bool names_carried_module(std::string_view part) {
  return is_one_of(part, {"mtp", "mtp_layers", "vit", "mlp1"}) ||
         holds_word(part, {"vision", "visual", "image", "audio", "speech", "projector"});
}

bool names_table(std::string_view leaf) { return holds_word(leaf, {"emb", "wte", "wpe", "norm", "conv"}); }

bool names_embedding(std::string_view leaf) {
  return is_one_of(leaf, {"embed", "embed_in", "embed_positions", "embed_tokens", "embedding", "wpe", "wte"}) ||
         leaf.ends_with("embeddings");
}

bool is_number(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

}  // namespace tare
