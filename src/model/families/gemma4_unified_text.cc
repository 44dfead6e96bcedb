// The decoder of Gemma 4's unified models, which has neither per-layer inputs nor experts.
#include "model/families/common/gemma.h"
#include "model/family.h"

namespace tare::families::gemma4_unified_text {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 262144, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 30, "head_dim": 256,
  "global_head_dim": 512, "num_attention_heads": 8, "num_key_value_heads": 4, "rms_norm_eps": 1e-6,
  "hidden_activation": "gelu_pytorch_tanh", "tie_word_embeddings": true, "rope_parameters": {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}},
  "max_position_embeddings": 262144, "sliding_window": 1024})";

Family family() { return {.name = "gemma4_unified_text", .defaults = kDefaults, .declare = gemma4_model}; }

}  // namespace tare::families::gemma4_unified_text
