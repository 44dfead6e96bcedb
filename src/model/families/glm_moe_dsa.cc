// GLM-5: DeepSeek-V3.2's structure, where a layer may keep the keys that an earlier one's indexer chose.
#include <algorithm>

#include "model/families/common/deepseek.h"
#include "model/family.h"

namespace tare::families::glm_moe_dsa {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288, "moe_intermediate_size": 2048,
  "num_hidden_layers": 78, "num_attention_heads": 64, "n_shared_experts": 1, "n_routed_experts": 256,
  "routed_scaling_factor": 2.5, "kv_lora_rank": 512, "q_lora_rank": 2048, "qk_rope_head_dim": 64, "v_head_dim": 256,
  "qk_nope_head_dim": 192, "num_experts_per_tok": 8, "first_k_dense_replace": 3, "norm_topk_prob": true,
  "hidden_act": "silu", "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "rope_interleave": true,
  "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32})";

bool has_indexer(const Field& config, int64_t layer) {
  const Field given = config["indexer_types"].or_else(config["index_topk_pattern"]);
  if (!given.present()) {
    const int64_t offset = std::clamp(config["index_skip_topk_offset"].integer_or(2), -kMaxLayers, kMaxLayers);
    const int64_t period = std::max<int64_t>(config["index_topk_freq"].integer_or(1), 1);
    return std::max<int64_t>(layer - offset + 1, 0) % period == 0;
  }
  const auto* letters = given.json().get_ptr<const std::string*>();
  const std::string kind = letters != nullptr ? letters->substr(std::min(layer, std::ssize(*letters)), 1)
                                              : layer_entry(given, layer).string();
  const bool own = kind == "F" || kind == "full";
  if (!own && kind != "S" && kind != "shared") given.fail_type("full (F) or shared (S) for each layer");
  return own;
}

Model declare(const Field& config) {
  for (const char* key : {"rope_interleave", "indexer_rope_interleave"}) require_usual(config[key], {true});
  Indexer indexer = deepseek_indexer(config);
  indexer.rope = indexer.rope.with_adjacent_pairs();
  std::vector<bool> indexed(dimension(config["num_hidden_layers"], kMaxLayers));
  for (int64_t index = 0; index < std::ssize(indexed); ++index) indexed[index] = has_indexer(config, index);
  if (!indexed[0]) config.fail("the first layer has no indexer, and none before it to share", "correct indexer_types");
  const int64_t shared_keys = std::ranges::count(indexed, false) > 0 ? indexer.kept : 0;
  const LatentAttention plain = deepseek_attention(config);
  Model model = deepseek_model(config, [&](int64_t index) {
    const bool draft = index >= std::ssize(indexed);
    LatentAttention attention = plain;
    if (draft || indexed[index]) attention.indexer = indexer;
    if (!draft) attention.shared_keys = shared_keys;
    return Block("self_attn", attention);
  });
  model.side_width = shared_keys;
  return model;
}

Family family() { return {.name = "glm_moe_dsa", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::glm_moe_dsa
