// DeepSeek-V3.2: V3 with an indexer in each attention.
#include "model/families/common/deepseek.h"
#include "model/family.h"

namespace tare::families::deepseek_v32 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
  "num_hidden_layers": 61, "num_attention_heads": 128, "n_shared_experts": 1, "n_routed_experts": 256,
  "routed_scaling_factor": 2.5, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "qk_nope_head_dim": 128, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
  "norm_topk_prob": true, "hidden_act": "silu", "max_position_embeddings": 163840, "rms_norm_eps": 1e-6,
  "rope_interleave": true, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64})";

Model declare(const Field& config) {
  require_usual(config["rope_interleave"], {true});
  LatentAttention attention = deepseek_attention(config);
  attention.indexer = deepseek_indexer(config);
  return deepseek_model(config, [&](int64_t /*index*/) { return Block("self_attn", attention); });
}

Family family() { return {.name = "deepseek_v32", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::deepseek_v32
