// DeepSeek's structure, in parts that GLM, Kimi and Nemotron share.
#pragma once

#include <functional>

#include "model/blocks/latent_attention.h"
#include "model/config.h"

namespace tare {

LatentAttention deepseek_attention(const Field& config);
// For that attention, with RoPE on the halves of its first channels.
Indexer deepseek_indexer(const Field& config);
// Sigmoid scores with a selection bias, groups and any shared expert.
Experts grouped_experts(const Field& config, const Field& activation);
// Dense layers and then such experts, and the layers for multi-token prediction, which are numbered on from the rest.
Model deepseek_model(const Field& config, const std::function<Block(int64_t index)>& attention);

}  // namespace tare
