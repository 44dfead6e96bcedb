// What the Gemma families share.
#pragma once

#include <functional>

#include "model/config.h"

namespace tare {

Norm gemma_norm(const Field& config);
// This is Llama's attention, with the scale that query_pre_attn_scalar gives.
Attention gemma_attention(const Field& config);
// This is Llama's model, with a scaled embedding and a norm on both sides of each block.
Model gemma_model(const Field& config, const std::function<Attention(int64_t index)>& attention);

Model gemma4_model(const Field& config);
// Declares the decoder beside the modules for images and audio.
Model gemma4_multimodal_model(const Field& config, std::string_view usual_type);

}  // namespace tare
