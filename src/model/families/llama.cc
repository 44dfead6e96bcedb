// Llama 1 to 3, and the many models saved under its name.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::llama {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const Layer layer = llama_layer(norm, {"self_attn", llama_attention(config)}, {"mlp", llama_mlp(config)});
  return llama_model(config, norm, [&](int64_t /*index*/) { return Layer(layer); });
}

Family family() { return {.name = "llama", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::llama
