// Llama 1 to 3, and the many models saved under its name.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::llama {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const Attention attention = llama_attention(config);
  return uniform_llama_model(config, norm, attention, llama_mlp(config));
}

Family family() { return {.name = "llama", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::llama
