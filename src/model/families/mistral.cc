// Mistral: Llama with a sliding window.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::mistral {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-6, "sliding_window": 4096})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  return llama_model(config, norm, [&](int64_t index) {
    attention.window = is_sliding(config, index, true) ? config["sliding_window"].count_or(0) : 0;
    return llama_layer(norm, {"self_attn", attention}, {"mlp", llama_mlp(config)});
  });
}

Family family() { return {.name = "mistral", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::mistral
