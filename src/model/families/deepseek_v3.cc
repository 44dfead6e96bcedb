// DeepSeek-V3 and R1: latent attention, grouped routing with a shared expert, and a layer for multi-token prediction.
#include <algorithm>
#include <cmath>

#include "model/blocks/latent_attention.h"
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
  "num_hidden_layers": 61, "num_attention_heads": 128, "n_shared_experts": 1, "n_routed_experts": 256,
  "routed_scaling_factor": 2.5, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "v_head_dim": 128,
  "qk_nope_head_dim": 128, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8, "first_k_dense_replace": 3,
  "norm_topk_prob": true, "hidden_act": "silu", "max_position_embeddings": 4096, "rms_norm_eps": 1e-6,
  "rope_interleave": true})";

// With scaled RoPE, the scores grow by the square of what YaRN would give each of their two factors.
double score_gain(const Field& config) {
  const Field rope = rope_parameters(config);
  const double strength = rope["mscale_all_dim"].number_or(0);
  if (strength == 0 || rope["rope_type"].or_else(rope["type"]).string_or("default") == "default") return 1;
  return std::pow(1 + (0.1 * strength * std::log(std::max(positive(rope["factor"]), 1.0))), 2);
}

LatentAttention read_attention(const Field& config) {
  LatentAttention attention{.heads = dimension(config["num_attention_heads"]),
                            .query_rank = config["q_lora_rank"].present() ? dimension(config["q_lora_rank"]) : 0,
                            .latent_rank = dimension(config["kv_lora_rank"]),
                            .plain_size = dimension(config["qk_nope_head_dim"], kMaxHeadSize),
                            .rotary_size = dimension(config["qk_rope_head_dim"], kMaxHeadSize),
                            .value_size = dimension(config["v_head_dim"], kMaxHeadSize),
                            .norm = {.epsilon = 1e-6},
                            .bias = config["attention_bias"].boolean_or(false)};
  const Rope rope = read_rope(config, attention.rotary_size);
  attention.rope = config["rope_interleave"].boolean_or(false) ? rope.with_adjacent_pairs() : rope;
  attention.scale = score_gain(config) / std::sqrt(attention.plain_size + attention.rotary_size);
  return attention;
}

Experts read_grouped_experts(const Field& config) {
  if (config["scoring_func"].string_or("sigmoid") != "sigmoid") config["scoring_func"].fail_type("sigmoid");
  if (config["topk_method"].string_or("noaux_tc") != "noaux_tc") config["topk_method"].fail_type("noaux_tc");
  Experts experts = read_experts(config, config["n_routed_experts"], config["moe_intermediate_size"]);
  Routing& routing = experts.routing;
  routing.sigmoid = routing.selection_bias = true;
  routing.renormalize = config["norm_topk_prob"].boolean_or(false);
  routing.scale = positive(config["routed_scaling_factor"]);
  routing.groups = config["n_group"].count_or(1);
  if (experts.count % routing.groups != 0) config["n_group"].fail_type("a divisor of n_routed_experts");
  routing.open_groups =
      config["topk_group"].present() ? dimension(config["topk_group"], routing.groups) : routing.groups;
  dimension(config["num_experts_per_tok"], experts.count / routing.groups * routing.open_groups);
  if (config["n_shared_experts"].integer_or(0) != 0) {
    const int64_t width = experts.expert.width * dimension(config["n_shared_experts"], kMaxExperts);
    experts.shared = Mlp{.width = width, .activation = experts.expert.activation};
  }
  return experts;
}

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const Block attention("self_attn", read_attention(config));
  const Block experts("mlp", read_grouped_experts(config));
  const auto layer = [&](int64_t index) {
    const bool dense =
        index < config["first_k_dense_replace"].integer_or(0) || index % config["moe_layer_freq"].count_or(1) != 0;
    return llama_layer(norm, attention, dense ? Block("mlp", llama_mlp(config)) : experts);
  };
  Model model = llama_model(config, norm, layer);
  const Field drafts = config["num_nextn_predict_layers"].or_else(config["num_mtp_layers"]);
  if (drafts.integer_or(0) != 0) {
    model.draft_layers = make_layers(drafts, [&](int64_t draft) { return layer(std::ssize(model.layers) + draft); });
  }
  return model;
}

}  // namespace

Family deepseek_v3() { return {.name = "deepseek_v3", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::family
