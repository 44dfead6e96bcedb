// DeepSeek-V2, with V2-Lite and Coder-V2: V3's structure, with softmax routing and no selection bias.
#include "model/families/common/deepseek.h"
#include "model/family.h"

namespace tare::families::deepseek_v2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008, "moe_intermediate_size": 1407,
  "num_hidden_layers": 32, "num_attention_heads": 32, "n_shared_experts": 2, "n_routed_experts": 64,
  "routed_scaling_factor": 1.0, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "qk_nope_head_dim": 128, "hidden_act": "silu", "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
  "rope_interleave": true})";

Model declare(const Field& config) {
  require_usual(config["scoring_func"], {"softmax"});
  require_usual(config["topk_method"], {"greedy", "group_limited_greedy"});
  // transformers ignores this key, and engines do not.
  require_usual(config["norm_topk_prob"], {false});
  Experts experts = softmax_grouped_experts(config, config["hidden_act"]);
  experts.routing.best_of_group = 1;
  if (config["topk_method"].string_or("greedy") == "greedy") experts.routing.groups = experts.routing.open_groups = 1;
  const Block attention("self_attn", deepseek_attention(config));
  return deepseek_model(config, [&](int64_t /*index*/) -> const Block& { return attention; }, {"mlp", experts});
}

Family family() { return {.name = "deepseek_v2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::deepseek_v2
