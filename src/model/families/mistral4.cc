// Mistral 4: DeepSeek-V3 with softmax routing, and Ministral 3's growing queries.
#include "model/families/common/deepseek.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::mistral4 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 12288, "moe_intermediate_size": 2048,
  "num_hidden_layers": 36, "num_attention_heads": 32, "n_shared_experts": 1, "n_routed_experts": 128,
  "routed_scaling_factor": 1.0, "kv_lora_rank": 256, "q_lora_rank": 1024, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "qk_nope_head_dim": 64, "num_experts_per_tok": 4, "norm_topk_prob": true, "hidden_act": "silu",
  "max_position_embeddings": 1048576, "rms_norm_eps": 1e-6, "rope_interleave": true,
  "rope_parameters": {"type": "yarn", "factor": 128, "original_max_position_embeddings": 8192, "mscale": 1,
                      "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";

Model declare(const Field& config) {
  LatentAttention attention = deepseek_attention(config);
  attention.query_gain = mistral_query_gain(config);
  return deepseek_model(config, [&](int64_t /*index*/) { return Block("self_attn", attention); },
                        {"mlp", softmax_grouped_experts(config, config["hidden_act"])});
}

Family family() { return {.name = "mistral4", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::mistral4
