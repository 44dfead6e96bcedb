// LFM2 with experts after its first layers.
#include "model/families/common/lfm2.h"
#include "model/family.h"

namespace tare::families::lfm2_moe {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 65536, "hidden_size": 2048, "intermediate_size": 7168, "num_hidden_layers": 32, "norm_eps": 1e-5,
  "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6,
  "conv_L_cache": 3, "moe_intermediate_size": 1792, "num_experts": 32, "num_experts_per_tok": 4})";

Model declare(const Field& config) {
  const int64_t count = dimension(config["num_experts"], kMaxExperts);
  const Block experts("feed_forward",
                      Experts{.count = count,
                              .expert = lfm2_mlp(dimension(config["moe_intermediate_size"])),
                              .routing = {.chosen = dimension(config["num_experts_per_tok"], count),
                                          .scoring = Scoring::kSigmoid,
                                          .renormalize = config["norm_topk_prob"].boolean_or(true),
                                          .scale = positive_or(config["routed_scaling_factor"], 1)},
                              .selection_bias = config["use_expert_bias"].boolean_or(true) ? "expert_bias" : ""});
  const Block dense("feed_forward", lfm2_mlp(dimension(config["intermediate_size"])));
  return lfm2_model(config,
                    [&](int64_t index) { return index < config["num_dense_layers"].integer_or(2) ? dense : experts; });
}

Family family() { return {.name = "lfm2_moe", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::lfm2_moe
