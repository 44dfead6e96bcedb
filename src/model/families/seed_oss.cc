// Seed-OSS: Llama with a key of its own for the bias of the attention's output.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::seed_oss {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 155136, "hidden_size": 4096, "intermediate_size": 27648, "num_hidden_layers": 64,
  "num_attention_heads": 80, "num_key_value_heads": 8, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 524288, "rms_norm_eps": 1e-6, "attention_bias": true})";

Model declare(const Field& config) {
  Attention attention = llama_attention(config);
  attention.output_bias = config["attention_out_bias"].boolean_or(false);
  return uniform_llama_model(config, rms_norm(config), attention, llama_mlp(config));
}

Family family() { return {.name = "seed_oss", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::seed_oss
