// What Qwen3-Next and Qwen3.5 share, with each other and with earlier Qwens.
#pragma once

#include <functional>

#include "model/config.h"

namespace tare {

// Declares runs of Gated DeltaNet layers with a gated attention after each. See DeltaNet::interleaved.
Model qwen_hybrid_model(const Field& config, bool interleaved, const std::function<Block(int64_t index)>& mlp);
// Reads experts that include a gated shared expert.
Experts qwen_hybrid_experts(const Field& config);
// Puts a decoder beside Qwen's vision tower.
Model beside_qwen_tower(const Field& config, Model model);
// Adds a branch of DeepInputs for each of the tower's deepstack_visual_indexes.
Model with_deep_inputs(const Field& config, Model model);

}  // namespace tare
