// GLM-4.7-Flash: DeepSeek-V3's structure.
#include "model/family.h"

namespace tare::families::glm4_moe_lite {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "moe_intermediate_size": 1536,
  "num_hidden_layers": 47, "num_attention_heads": 20, "n_shared_experts": 1, "n_routed_experts": 64,
  "routed_scaling_factor": 1.8, "kv_lora_rank": 512, "q_lora_rank": 768, "qk_rope_head_dim": 64, "v_head_dim": 256,
  "qk_nope_head_dim": 192, "num_experts_per_tok": 4, "first_k_dense_replace": 1, "norm_topk_prob": true,
  "hidden_act": "silu", "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "rope_interleave": true})";

Family family() { return {.name = "glm4_moe_lite", .defaults = kDefaults, .declare = deepseek_v3::family().declare}; }

}  // namespace tare::families::glm4_moe_lite
