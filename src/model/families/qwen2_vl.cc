// Qwen2-VL: Qwen2 beside a vision tower. For text, the three axes of its RoPE have the same position.
#include "model/family.h"

namespace tare::families::qwen2_vl {

constexpr std::string_view kText = R"({
  "vocab_size": 152064, "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80,
  "num_attention_heads": 64, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 32768,
  "rms_norm_eps": 1e-5, "sliding_window": 4096, "max_window_layers": 80, "rope_theta": 1e6,
  "mrope_section": [16, 24, 24]})";

// The published configs have the decoder's keys at the top.
Model declare(const Field& config) {
  Model model =
      declare_as({.defaults = kText, .declare = qwen2::family().declare}, config["text_config"].or_else(config));
  model.towers = {"visual"};
  model.tied = model.tied || config["tie_word_embeddings"].boolean_or(false);
  return model;
}

Family family() { return {.name = "qwen2_vl", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::qwen2_vl
