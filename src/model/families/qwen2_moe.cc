// Qwen1.5-MoE and Qwen2-MoE: Qwen2 with experts, and a gated shared one.
#include "model/families/common/llama.h"
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen2_moe {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
  "num_attention_heads": 16, "num_key_value_heads": 16, "hidden_act": "silu", "max_position_embeddings": 32768,
  "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28, "moe_intermediate_size": 1408,
  "shared_expert_intermediate_size": 5632, "num_experts_per_tok": 4, "num_experts": 60})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.input_bias = config["qkv_bias"].boolean_or(true);
  attention.output_bias = false;
  Experts experts = qwen_hybrid_experts(config);
  experts.routing.renormalize = config["norm_topk_prob"].boolean_or(false);
  const int64_t window = config["use_sliding_window"].boolean_or(false) ? config["sliding_window"].count_or(0) : 0;
  return llama_model(config, norm, [&](int64_t index) {
    const bool is_early = index < config["max_window_layers"].integer_or(0);
    attention.window = is_sliding(config, index, is_early && index % 2 == 0) ? window : 0;
    const bool dense = qwen_layer_is_dense(config, index);
    return llama_layer(norm, {"self_attn", attention}, dense ? Block("mlp", llama_mlp(config)) : Block("mlp", experts));
  });
}

Family family() { return {.name = "qwen2_moe", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen2_moe
