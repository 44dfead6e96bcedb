#include "model/families/common/gemma.h"

#include <cmath>

#include "model/families/common/llama.h"

namespace tare {

Norm gemma_norm(const Field& config) { return {.epsilon = rms_norm(config).epsilon, .gain_offset = 1}; }

Attention gemma_attention(const Field& config) {
  require_usual(config["use_bidirectional_attention"], {false});
  Attention attention = llama_attention(config);
  attention.scale = 1 / std::sqrt(positive(config["query_pre_attn_scalar"]));
  return attention;
}

Model gemma_model(const Field& config, const std::function<Attention(int64_t index)>& attention) {
  const Norm norm = gemma_norm(config);
  const Mlp mlp{.width = dimension(config["intermediate_size"]),
                .activation = read_activation(config["hidden_activation"])};
  Model model = llama_model(config, norm, [&](int64_t index) {
    return Layer{Branch{.norm = norm.named("input_layernorm"),
                        .block = {"self_attn", attention(index)},
                        .output_norm = norm.named("post_attention_layernorm")},
                 Branch{.norm = norm.named("pre_feedforward_layernorm"),
                        .block = {"mlp", mlp},
                        .output_norm = norm.named("post_feedforward_layernorm")}};
  });
  model.embedding_scale = std::sqrt(model.width);
  model.logit_cap = positive_or(config["final_logit_softcapping"], 0);
  return model;
}

}  // namespace tare
