// GLM-4-9B and GLM-Edge: Llama with a fused MLP, and RoPE on neighbouring channels in half of each head.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::glm {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 13696, "num_hidden_layers": 40,
  "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 131072, "rms_norm_eps": 1.5625e-7, "attention_bias": true, "partial_rotary_factor": 0.5})";

Model declare(const Field& config) {
  Attention attention = llama_attention(config);
  attention.rope = attention.rope.with_adjacent_pairs();
  attention.output_bias = false;
  Mlp mlp = llama_mlp(config);
  mlp.input_modules = {"gate_up_proj"};
  return uniform_llama_model(config, rms_norm(config), attention, mlp);
}

Family family() { return {.name = "glm", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::glm
