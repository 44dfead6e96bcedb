// GLM-4.5 to 4.7: DeepSeek-V3's experts, and grouped-query attention with RoPE on half of each head.
#include "model/families/common/deepseek.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::glm4_moe {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944, "moe_intermediate_size": 1408,
  "num_hidden_layers": 46, "num_attention_heads": 96, "num_key_value_heads": 8, "n_shared_experts": 1,
  "n_routed_experts": 128, "routed_scaling_factor": 1.0, "num_experts_per_tok": 8, "first_k_dense_replace": 1,
  "norm_topk_prob": true, "hidden_act": "silu", "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
  "partial_rotary_factor": 0.5})";

Model declare(const Field& config) {
  Attention attention = llama_attention(config);
  attention.output_bias = false;
  if (config["use_qk_norm"].boolean_or(false)) attention = with_qk_norms(attention, rms_norm(config));
  return deepseek_model(config, [&](int64_t /*index*/) { return Block("self_attn", attention); });
}

Family family() { return {.name = "glm4_moe", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::glm4_moe
