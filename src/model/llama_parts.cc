#include "model/llama_parts.h"

#include <utility>

#include "model/family.h"

namespace tare {

Norm rms_norm(const Field& config) { return {.epsilon = positive(config["rms_norm_eps"])}; }

Attention llama_attention(const Field& config) {
  const Heads heads = read_heads(config);
  const bool bias = config["attention_bias"].boolean_or(false);
  return {.heads = heads, .rope = read_rope(config, heads.size), .input_bias = bias, .output_bias = bias};
}

Mlp llama_mlp(const Field& config) {
  return {.width = dimension(config["intermediate_size"]),
          .activation = read_activation(config["hidden_act"]),
          .bias = config["mlp_bias"].boolean_or(false)};
}

Layer llama_layer(const Norm& norm, Block attention, Block mlp) {
  return {Branch{.norm = norm.named("input_layernorm"), .block = std::move(attention)},
          Branch{.norm = norm.named("post_attention_layernorm"), .block = std::move(mlp)}};
}

Model llama_model(const Field& config, const Norm& norm, const std::function<Layer(int64_t index)>& layer) {
  return {.width = dimension(config["hidden_size"]),
          .vocabulary = dimension(config["vocab_size"]),
          .context = config["max_position_embeddings"].count(),
          .layers = make_layers(config["num_hidden_layers"], layer),
          .final_norm = norm.named("norm"),
          .tied = config["tie_word_embeddings"].boolean_or(false)};
}

Model llava_model(const Field& config, std::string_view usual_type) {
  Model model = declare_text_model(config, usual_type).wrapped({"vision_tower", "multi_modal_projector"});
  // transformers goes by the wrapper's flag, which is true by default even for models that have a head of their own.
  model.tied_if_headless = config["tie_word_embeddings"].boolean_or(true);
  model.tied = model.tied_if_headless && config["text_config"]["tie_word_embeddings"].boolean_or(model.tied);
  return model;
}

int64_t qwen_window(const Field& config, int64_t layer) {
  const bool enabled = config["use_sliding_window"].boolean_or(false) && config["sliding_window"].present();
  const bool sliding = is_sliding(config, layer, enabled && layer >= config["max_window_layers"].integer_or(0));
  return sliding && enabled ? config["sliding_window"].count() : 0;
}

}  // namespace tare
