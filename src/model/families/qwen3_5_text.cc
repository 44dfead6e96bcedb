// Qwen3.5's dense decoder: Gated DeltaNet and gated attention.
#include "model/families/common/llama.h"
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_5_text {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
  "num_key_value_heads": 4,
  "num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25, "hidden_act": "silu",
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
  "mrope_section": [11, 11, 10], "mrope_interleaved": true})";

Model declare(const Field& config) {
  return qwen_hybrid_model(config, /*interleaved=*/false,
                           [&](int64_t /*index*/) { return Block("mlp", llama_mlp(config)); });
}

Family family() { return {.name = "qwen3_5_text", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen3_5_text
