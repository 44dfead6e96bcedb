// Qwen3: Llama with each head's queries and keys normalised before RoPE.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::qwen3 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32,
  "num_attention_heads": 32, "num_key_value_heads": 32, "hidden_act": "silu", "max_position_embeddings": 32768,
  "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28, "head_dim": 128})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = with_qk_norms(llama_attention(config), norm);
  return llama_model(config, norm, [&](int64_t index) {
    attention.window = qwen_window(config, index);
    return llama_layer(norm, {"self_attn", attention}, {"mlp", llama_mlp(config)});
  });
}

Family family() { return {.name = "qwen3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen3
