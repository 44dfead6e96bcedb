// GPT-OSS: attention sinks, a window on every other layer, and stacked experts with biases and a clipped gate.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::gpt_oss {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36, "head_dim": 64,
  "num_attention_heads": 64, "num_key_value_heads": 8, "sliding_window": 128, "hidden_act": "silu",
  "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "num_local_experts": 128, "num_experts_per_tok": 4,
  "swiglu_alpha": 1.702, "swiglu_limit": 7, "attention_bias": true, "rope_theta": 150000,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  Attention attention = llama_attention(config);
  attention.sinks = true;
  Experts experts =
      read_experts(config, config["num_experts"].or_else(config["num_local_experts"]), config["intermediate_size"]);
  experts.routing.renormalize = experts.expert.bias = experts.stacked = true;
  experts.clipped_gate = {.slope = positive(config["swiglu_alpha"]), .limit = positive(config["swiglu_limit"])};
  experts.router_module = "router";
  return llama_model(config, norm, [&](int64_t index) {
    attention.window = is_sliding(config, index, index % 2 == 0) ? config["sliding_window"].count_or(0) : 0;
    return llama_layer(norm, {"self_attn", attention}, {"mlp", experts});
  });
}

Family family() { return {.name = "gpt_oss", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::gpt_oss
