// Qwen3.5's decoder with experts.
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_5_moe_text {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2, "num_experts": 256,
  "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts_per_tok": 8,
  "num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25, "hidden_act": "silu",
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
  "mrope_section": [11, 11, 10], "mrope_interleaved": true})";

Model declare(const Field& config) {
  const Experts experts = qwen_hybrid_experts(config);
  return qwen_hybrid_model(config, /*interleaved=*/false, [&](int64_t /*index*/) { return Block("mlp", experts); });
}

Family family() { return {.name = "qwen3_5_moe_text", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen3_5_moe_text
