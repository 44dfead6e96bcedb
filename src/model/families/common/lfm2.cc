#include "model/families/common/lfm2.h"

#include "model/blocks/recurrence.h"
#include "model/blocks/short_convolution.h"
#include "model/families/common/llama.h"

namespace tare {

Mlp lfm2_mlp(int64_t width) {
  return {.width = width, .input_modules = {"w1", "w3"}, .output_module = "w2", .fused_module = "w13"};
}

Model lfm2_model(const Field& config, const std::function<Block(int64_t index)>& feed_forward) {
  const Norm norm{.epsilon = positive(config["norm_eps"])};
  const Heads heads = read_heads(config);
  const Block attention("self_attn", Attention{.heads = heads,
                                               .rope = read_rope(config, heads.size),
                                               .query_norm = norm.named("q_layernorm"),
                                               .key_norm = norm.named("k_layernorm"),
                                               .output_module = "out_proj"});
  const Block convolution(
      "conv", ShortConvolution{dimension(config["conv_L_cache"], kMaxTaps), config["conv_bias"].boolean_or(false)});
  const Field attending = config["full_attn_idxs"];
  Model model = llama_model(config, norm, [&](int64_t index) {
    const bool convolves = is_sliding(config, index, attending.present() && !lists_layer(attending, index), "conv");
    return Layer{{.norm = norm.named("operator_norm"), .block = convolves ? convolution : attention},
                 {.norm = norm.named("ffn_norm"), .block = feed_forward(index)}};
  });
  model.final_norm = norm.named("embedding_norm");
  model.tied = config["tie_embedding"].or_else(config["tie_word_embeddings"]).boolean_or(true);
  return model;
}

}  // namespace tare
