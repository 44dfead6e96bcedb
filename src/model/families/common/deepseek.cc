#include "model/families/common/deepseek.h"

#include <algorithm>
#include <cmath>

#include "model/families/common/llama.h"

namespace tare {
namespace {

bool is_dense(const Field& config, int64_t layer) {
  if (config["mlp_layer_types"].present() && layer < dimension(config["num_hidden_layers"])) {
    const Field type = layer_entry(config["mlp_layer_types"], layer);
    if (type.string() != "dense" && type.string() != "sparse") type.fail_type("dense or sparse");
    return type.string() == "dense";
  }
  return layer < config["first_k_dense_replace"].integer_or(0) || layer % config["moe_layer_freq"].count_or(1) != 0;
}

// With scaled RoPE, the scores grow by the square of what YaRN would give each of their two factors.
double score_gain(const Field& config) {
  const Field rope = rope_parameters(config);
  const double strength = rope["mscale_all_dim"].number_or(0);
  if (strength == 0 || rope["rope_type"].or_else(rope["type"]).string_or("default") == "default") return 1;
  return std::pow(1 + (0.1 * strength * std::log(std::max(positive(rope["factor"]), 1.0))), 2);
}

}  // namespace

LatentAttention deepseek_attention(const Field& config) {
  LatentAttention attention{.heads = dimension(config["num_attention_heads"]),
                            .query_rank = config["q_lora_rank"].present() ? dimension(config["q_lora_rank"]) : 0,
                            .latent_rank = dimension(config["kv_lora_rank"]),
                            .plain_size = dimension(config["qk_nope_head_dim"], kMaxHeadSize),
                            .rotary_size = dimension(config["qk_rope_head_dim"], kMaxHeadSize),
                            .value_size = dimension(config["v_head_dim"], kMaxHeadSize),
                            .norm = {.epsilon = 1e-6},
                            .bias = config["attention_bias"].boolean_or(false)};
  // Mistral 4 states the rotary part as a share of the whole head too.
  const Field share = rope_parameters(config)["partial_rotary_factor"];
  const int64_t head_size = attention.rotary_size + (share.number_or(1) != 1 ? attention.plain_size : 0);
  if (std::floor(share.number_or(1) * static_cast<double>(head_size)) != static_cast<double>(attention.rotary_size))
    share.fail_type("qk_rope_head_dim's share of a head");
  const Rope rope = read_rope(config, head_size);
  attention.rope = config["rope_interleave"].boolean_or(false) ? rope.with_adjacent_pairs() : rope;
  attention.scale = score_gain(config) / std::sqrt(attention.plain_size + attention.rotary_size);
  return attention;
}

Experts softmax_grouped_experts(const Field& config, const Field& activation) {
  const int64_t count = dimension(config["num_experts"].or_else(config["n_routed_experts"]), kMaxExperts);
  Experts experts{
      .count = count,
      .expert = {.width = dimension(config["moe_intermediate_size"]), .activation = read_activation(activation)}};
  Routing& routing = experts.routing;
  routing.renormalize = config["norm_topk_prob"].boolean_or(false);
  routing.scale = positive(config["routed_scaling_factor"]);
  routing.groups = config["n_group"].count_or(1);
  if (experts.count % routing.groups != 0) config["n_group"].fail_type("a divisor of n_routed_experts");
  routing.open_groups =
      config["topk_group"].present() ? dimension(config["topk_group"], routing.groups) : routing.groups;
  routing.chosen = dimension(config["num_experts_per_tok"], experts.count / routing.groups * routing.open_groups);
  if (config["n_shared_experts"].integer_or(0) != 0) {
    const int64_t width = experts.expert.width * dimension(config["n_shared_experts"], kMaxExperts);
    experts.shared = Mlp{.width = width, .activation = experts.expert.activation};
  }
  return experts;
}

Experts grouped_experts(const Field& config, const Field& activation) {
  if (config["scoring_func"].string_or("sigmoid") != "sigmoid") config["scoring_func"].fail_type("sigmoid");
  if (config["topk_method"].string_or("noaux_tc") != "noaux_tc") config["topk_method"].fail_type("noaux_tc");
  Experts experts = softmax_grouped_experts(config, activation);
  experts.routing.scoring = Scoring::kSigmoid;
  experts.selection_bias = "gate.e_score_correction_bias";
  return experts;
}

Indexer deepseek_indexer(const Field& config) {
  constexpr int64_t kMaxKept = 1 << 16;
  const int64_t size = dimension(config["index_head_dim"], kMaxHeadSize);
  return {.heads = dimension(config["index_n_heads"], kMaxDimension / size),
          .size = size,
          .query_rank = dimension(config["q_lora_rank"]),
          .kept = dimension(config["index_topk"], kMaxKept),
          .rope = read_rope(config, dimension(config["qk_rope_head_dim"], size))};
}

Model deepseek_model(const Field& config, const std::function<Block(int64_t index)>& attention) {
  return deepseek_model(config, attention, {"mlp", grouped_experts(config, config["hidden_act"])});
}

Model deepseek_model(const Field& config, const std::function<Block(int64_t index)>& attention, const Block& experts) {
  const Norm norm = rms_norm(config);
  const auto layer = [&](int64_t index) {
    return llama_layer(norm, attention(index), is_dense(config, index) ? Block("mlp", llama_mlp(config)) : experts);
  };
  Model model = llama_model(config, norm, layer);
  const Field drafts = config["num_nextn_predict_layers"].or_else(config["num_mtp_layers"]);
  if (drafts.integer_or(0) != 0) {
    model.draft_layers = make_layers(drafts, [&](int64_t draft) { return layer(std::ssize(model.layers) + draft); });
  }
  return model;
}

}  // namespace tare
