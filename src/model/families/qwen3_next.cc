// Qwen3-Next: Gated DeltaNet and gated attention, with experts in some or all layers.
#include "model/families/common/llama.h"
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_next {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
  "num_key_value_heads": 2, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "num_experts": 512,
  "num_experts_per_tok": 10, "norm_topk_prob": true,
  "num_attention_heads": 16, "head_dim": 256, "partial_rotary_factor": 0.25, "hidden_act": "silu",
  "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
  "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32})";

Model declare(const Field& config) {
  return qwen_hybrid_model(config, /*interleaved=*/true, [&](int64_t index) -> Block {
    if (config["num_experts"].integer() == 0 || qwen_layer_is_dense(config, index)) return {"mlp", llama_mlp(config)};
    Experts experts = qwen_hybrid_experts(config);
    experts.routing.renormalize = config["norm_topk_prob"].boolean_or(false);
    return {"mlp", experts};
  });
}

Family family() { return {.name = "qwen3_next", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen3_next
