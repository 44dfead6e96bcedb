// Qwen3-VL with experts.
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_vl_moe {

constexpr std::string_view kText = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
  "num_attention_heads": 16, "num_key_value_heads": 16, "hidden_act": "silu", "max_position_embeddings": 128000,
  "rms_norm_eps": 1e-6, "rope_theta": 500000, "moe_intermediate_size": 1408, "num_experts_per_tok": 4,
  "num_experts": 60, "norm_topk_prob": true,
  "mrope_section": [24, 20, 20], "mrope_interleaved": true})";

Model declare(const Field& config) {
  const Model text = declare_as({.defaults = kText, .declare = qwen3_moe::family().declare}, config["text_config"]);
  return with_deep_inputs(config, beside_qwen_tower(config, text));
}

Family family() { return {.name = "qwen3_vl_moe", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::qwen3_vl_moe
