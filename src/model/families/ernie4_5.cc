// ERNIE 4.5: Llama with RoPE on neighbouring channels, and one key for all biases.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::ernie4_5 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 103424, "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 18,
  "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  Attention attention = llama_attention(config);
  attention.rope = attention.rope.with_adjacent_pairs();
  Mlp mlp = llama_mlp(config);
  attention.input_bias = attention.output_bias = mlp.bias = config["use_bias"].boolean_or(false);
  return uniform_llama_model(config, rms_norm(config), attention, mlp);
}

Family family() { return {.name = "ernie4_5", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::ernie4_5
