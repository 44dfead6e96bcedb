// SmolLM3: Llama without RoPE in every fourth layer.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::smollm3 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 11008, "num_hidden_layers": 36,
  "num_attention_heads": 16, "num_key_value_heads": 4, "hidden_act": "silu", "max_position_embeddings": 32768,
  "rms_norm_eps": 1e-6, "rope_theta": 2e6, "tie_word_embeddings": true})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const Attention usual = llama_attention(config);
  const Field list = config["no_rope_layers"];  // Despite its name, 1 marks a layer that has RoPE.
  return llama_model(config, norm, [&](int64_t index) {
    const bool rotary = list.present() ? layer_entry(list, index).integer() != 0
                                       : (index + 1) % config["no_rope_layer_interval"].count_or(4) != 0;
    Attention attention = usual;
    if (!rotary) attention.rope = {};
    if (is_sliding(config, index, !rotary && config["use_sliding_window"].boolean_or(false)))
      attention.window = config["sliding_window"].count_or(0);
    return llama_layer(norm, {"self_attn", attention}, {"mlp", llama_mlp(config)});
  });
}

Family family() { return {.name = "smollm3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::smollm3
