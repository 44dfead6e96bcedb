// Qwen3 with experts in place of some or all of its MLPs.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::qwen3_moe {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
  "num_attention_heads": 32, "num_key_value_heads": 4, "hidden_act": "silu", "max_position_embeddings": 32768,
  "rms_norm_eps": 1e-6, "sliding_window": 4096, "moe_intermediate_size": 768, "num_experts_per_tok": 8,
  "num_experts": 128})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = with_qk_norms(llama_attention(config), norm);
  if (config["use_sliding_window"].boolean_or(false)) attention.window = config["sliding_window"].count_or(0);
  Experts experts =
      read_experts(config, config["num_local_experts"].or_else(config["num_experts"]), config["moe_intermediate_size"]);
  experts.routing.renormalize = config["norm_topk_prob"].boolean_or(false);
  return llama_model(config, norm, [&](int64_t index) {
    const bool dense = qwen_layer_is_dense(config, index);
    return llama_layer(norm, {"self_attn", attention}, dense ? Block("mlp", llama_mlp(config)) : Block("mlp", experts));
  });
}

Family family() { return {.name = "qwen3_moe", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::qwen3_moe
