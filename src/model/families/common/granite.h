// Granite's structure, with or without experts and Mamba.
#pragma once

#include "model/config.h"

namespace tare {

inline constexpr std::string_view kGraniteDefaults = R"({
  "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
  "num_attention_heads": 32, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
  "num_local_experts": 8, "num_experts_per_tok": 2})";

Attention granite_attention(const Field& config);
// Reads the experts and a shared MLP of this width, either of which may be absent.
Block granite_mixture(const Field& config, const Field& shared_width);
// This is Llama with factors on the embedding, each block's output and the logits.
Model granite_model(const Field& config, const std::function<Block(int64_t index)>& mixer, const Block& mlp);

}  // namespace tare
