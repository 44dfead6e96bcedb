// Ministral 3 and Devstral 2: Mistral with queries that grow beyond the trained context.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::ministral3 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 34,
  "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "hidden_act": "silu",
  "max_position_embeddings": 262144, "rms_norm_eps": 1e-5,
  "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
                      "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.window = config["sliding_window"].count_or(0);
  attention.query_gain = mistral_query_gain(config);
  return uniform_llama_model(config, norm, attention, llama_mlp(config));
}

Family family() { return {.name = "ministral3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::ministral3
