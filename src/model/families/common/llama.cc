#include "model/families/common/llama.h"

#include <cmath>
#include <utility>

#include "model/family.h"

namespace tare {

Norm rms_norm(const Field& config) { return {.epsilon = positive(config["rms_norm_eps"])}; }

Attention llama_attention(const Field& config) {
  const Heads heads = read_heads(config);
  const bool bias = config["attention_bias"].boolean_or(false);
  return {.heads = heads, .rope = read_rope(config, heads.size), .input_bias = bias, .output_bias = bias};
}

Attention with_qk_norms(Attention attention, const Norm& norm) {
  attention.query_norm = norm.named("q_norm");
  attention.key_norm = norm.named("k_norm");
  return attention;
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

Layer post_norm_layer(const Norm& norm, const Attention& attention, const Mlp& mlp) {
  return {Branch{.block = {"self_attn", attention}, .output_norm = norm.named("post_attention_layernorm")},
          Branch{.block = {"mlp", mlp}, .output_norm = norm.named("post_feedforward_layernorm")}};
}

Model llama_model(const Field& config, const Norm& norm, const std::function<Layer(int64_t index)>& layer) {
  return {.width = dimension(config["hidden_size"]),
          .vocabulary = dimension(config["vocab_size"]),
          .context = config["max_position_embeddings"].count(),
          .layers = make_layers(config["num_hidden_layers"], layer),
          .final_norm = norm.named("norm"),
          .tied = config["tie_word_embeddings"].boolean_or(false)};
}

Model uniform_llama_model(const Field& config, const Norm& norm, const Attention& attention, const Mlp& mlp) {
  return llama_model(config, norm,
                     [&](int64_t /*index*/) { return llama_layer(norm, {"self_attn", attention}, {"mlp", mlp}); });
}

Model llava_model(const Field& config, std::string_view usual_type, std::vector<std::string> towers) {
  Model model = declare_text_model(config, usual_type).wrapped(std::move(towers));
  // transformers goes by the wrapper's flag, which is true by default even for models that have a head of their own.
  model.tied_if_headless = config["tie_word_embeddings"].boolean_or(true);
  model.tied = model.tied_if_headless && config["text_config"]["tie_word_embeddings"].boolean_or(model.tied);
  return model;
}

QueryGain mistral_query_gain(const Field& config) {
  const Field rope = rope_parameters(config);
  const double gain = rope["llama_4_scaling_beta"].number_or(0);
  if (gain == 0) return nullptr;
  return [gain, trained = positive(rope["original_max_position_embeddings"])](int64_t position) {
    return static_cast<float>(1 + (gain * std::log1p(std::floor(static_cast<double>(position) / trained))));
  };
}

Experts mixtral_experts(const Field& config) {
  Experts experts =
      read_experts(config, config["num_experts"].or_else(config["num_local_experts"]), config["intermediate_size"]);
  experts.routing.renormalize = true;
  experts.expert.input_modules = {"w1", "w3"};
  experts.expert.output_module = "w2";
  return experts;
}

Model mixtral_model(const Field& config, const Attention& attention, const Experts& experts) {
  const Norm norm = rms_norm(config);
  Model model = llama_model(config, norm, [&](int64_t /*index*/) {
    return llama_layer(norm, {"self_attn", attention}, {"block_sparse_moe", experts});
  });
  model.renames = {{".mlp.", ".block_sparse_moe."}};
  return model;
}

int64_t qwen_window(const Field& config, int64_t layer) {
  const bool enabled = config["use_sliding_window"].boolean_or(false) && config["sliding_window"].present();
  const bool sliding = is_sliding(config, layer, enabled && layer >= config["max_window_layers"].integer_or(0));
  return sliding && enabled ? config["sliding_window"].count() : 0;
}

bool qwen_layer_is_dense(const Field& config, int64_t layer) {
  return lists_layer(config["mlp_only_layers"], layer) || (layer + 1) % config["decoder_sparse_step"].count_or(1) != 0;
}

}  // namespace tare
