// Phi-3 and Phi-4: Llama with its projections stored fused.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::phi3 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 4096,
  "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.window = config["sliding_window"].count_or(0);
  attention.input_modules = {"qkv_proj"};
  Mlp mlp = llama_mlp(config);
  mlp.input_modules = {"gate_up_proj"};
  return uniform_llama_model(config, norm, attention, mlp);
}

Family family() { return {.name = "phi3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::phi3
