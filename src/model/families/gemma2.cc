// Gemma 2: a window on every other layer, and capped scores and logits.
#include "model/families/common/gemma.h"
#include "model/family.h"

namespace tare::families::gemma2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 256000, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "head_dim": 256,
  "num_attention_heads": 8, "num_key_value_heads": 4, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
  "max_position_embeddings": 8192, "tie_word_embeddings": true, "query_pre_attn_scalar": 256, "sliding_window": 4096,
  "final_logit_softcapping": 30, "attn_logit_softcapping": 50})";

Model declare(const Field& config) {
  Attention attention = gemma_attention(config);
  attention.cap = positive_or(config["attn_logit_softcapping"], 0);
  return gemma_model(config, [&](int64_t index) {
    attention.window = is_sliding(config, index, index % 2 == 0) ? config["sliding_window"].count_or(0) : 0;
    return attention;
  });
}

Family family() { return {.name = "gemma2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::gemma2
