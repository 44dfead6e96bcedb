// Qwen3-VL: Qwen3 beside a vision tower. For text, the three axes of its RoPE have the same position.
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_vl {

constexpr std::string_view kText = R"({
  "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 128000, "rms_norm_eps": 1e-6, "rope_theta": 500000,
  "mrope_section": [24, 20, 20], "mrope_interleaved": true})";

Model declare(const Field& config) {
  const Model text = declare_as({.defaults = kText, .declare = qwen3::family().declare}, config["text_config"]);
  return with_deep_inputs(config, beside_qwen_tower(config, text));
}

Family family() { return {.name = "qwen3_vl", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::qwen3_vl
