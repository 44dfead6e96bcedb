// Llama's structure, in parts that most families take as they are or change a little.
#pragma once

#include <functional>

#include "model/config.h"

namespace tare {

Norm rms_norm(const Field& config);
// Reads the heads and RoPE, with the biases that attention_bias asks for.
Attention llama_attention(const Field& config);
// Adds q_norm and k_norm, which normalise each head's queries and keys.
Attention with_qk_norms(Attention attention, const Norm& norm);
Mlp llama_mlp(const Field& config);
// The layer is attention and then the MLP, each after its norm.
Layer llama_layer(const Norm& norm, Block attention, Block mlp);
// The layer has a norm after each block, and none before.
Layer post_norm_layer(const Norm& norm, const Attention& attention, const Mlp& mlp);
// The model is the embedding, num_hidden_layers layers, the last norm and the head.
Model llama_model(const Field& config, const Norm& norm, const std::function<Layer(int64_t index)>& layer);
// Every layer is the same llama_layer().
Model uniform_llama_model(const Field& config, const Norm& norm, const Attention& attention, const Mlp& mlp);
// Declares a decoder beside a vision tower and its projector, as LLaVA has them. See declare_text_model.
Model llava_model(const Field& config, std::string_view usual_type,
                  std::vector<std::string> towers = {"vision_tower", "multi_modal_projector"});

// The queries grow with the logarithm of the trained contexts before them, if llama_4_scaling_beta says so.
QueryGain mistral_query_gain(const Field& config);

Experts mixtral_experts(const Field& config);
Model mixtral_model(const Field& config, const Attention& attention, const Experts& experts);

// Returns the layer's window, or 0. With use_sliding_window, the layers from max_window_layers on have one.
int64_t qwen_window(const Field& config, int64_t layer);
// Whether mlp_only_layers or decoder_sparse_step gives the layer an MLP in place of experts.
bool qwen_layer_is_dense(const Field& config, int64_t layer);

}  // namespace tare
