// Mixtral: Mistral with experts in place of its MLP.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::mixtral {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts_per_tok": 2, "num_local_experts": 8})";

Model declare(const Field& config) {
  Attention attention = llama_attention(config);
  attention.window = config["sliding_window"].count_or(0);
  return mixtral_model(config, attention, mixtral_experts(config));
}

Family family() { return {.name = "mixtral", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::mixtral
