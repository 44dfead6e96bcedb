// LFM2's structure: a short convolution or attention, and then the feed-forward block.
#pragma once

#include "model/config.h"

namespace tare {

Mlp lfm2_mlp(int64_t width);
Model lfm2_model(const Field& config, const std::function<Block(int64_t index)>& feed_forward);

}  // namespace tare
