// DeepSeek's structure, in parts that GLM, Kimi and Nemotron share.
#pragma once

#include <functional>

#include "model/blocks/latent_attention.h"
#include "model/config.h"

namespace tare {

LatentAttention deepseek_attention(const Field& config);
// Reads that attention's indexer, which applies RoPE to the two halves of its first channels.
Indexer deepseek_indexer(const Field& config);
// Reads experts with groups and any shared expert.
Experts softmax_grouped_experts(const Field& config, const Field& activation);
// Reads the same with sigmoid scores and a selection bias.
Experts grouped_experts(const Field& config, const Field& activation);
// Declares dense layers, then layers with such experts, then any layers for multi-token prediction.
Model deepseek_model(const Field& config, const std::function<Block(int64_t index)>& attention);
Model deepseek_model(const Field& config, const std::function<Block(int64_t index)>& attention, const Block& experts);

}  // namespace tare
