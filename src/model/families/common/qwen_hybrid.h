// What Qwen3-Next and Qwen3.5 share.
#pragma once

#include <functional>

#include "model/config.h"

namespace tare {

// Runs of Gated DeltaNet with a gated attention after each. See DeltaNet::interleaved.
Model qwen_hybrid_model(const Field& config, bool interleaved, const std::function<Block(int64_t index)>& mlp);
// With a shared expert that has a gate.
Experts qwen_hybrid_experts(const Field& config);
// A decoder beside Qwen's vision tower.
Model qwen_vision_model(const Field& config, std::string_view usual_type);

}  // namespace tare
