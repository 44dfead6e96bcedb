// Gemma 3's decoder: normalised queries and keys, and runs of sliding layers that have a RoPE of their own.
#include "model/families/common/gemma.h"
#include "model/family.h"

namespace tare::families::gemma3_text {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
  "num_attention_heads": 8, "num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
  "max_position_embeddings": 131072, "tie_word_embeddings": true, "query_pre_attn_scalar": 256,
  "sliding_window": 4096, "rope_theta": 1e6, "rope_local_base_freq": 1e4})";

Model declare(const Field& config) {
  Attention global = gemma_attention(config);
  global.query_norm = gemma_norm(config).named("q_norm");
  global.key_norm = gemma_norm(config).named("k_norm");
  Attention local = global;
  local.window = config["sliding_window"].count_or(0);
  local.rope = rope_from(config, local.heads.size, config["rope_parameters"]["sliding_attention"],
                         config["rope_local_base_freq"]);
  const int64_t period = config["sliding_window_pattern"].count_or(6);
  return gemma_model(
      config, [&](int64_t index) { return is_sliding(config, index, (index + 1) % period != 0) ? local : global; });
}

Family family() { return {.name = "gemma3_text", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::gemma3_text
