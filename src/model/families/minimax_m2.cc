// MiniMax-M2: Mixtral's names, sigmoid routing, and queries and keys normalised across their heads.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::minimax_m2 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62, "head_dim": 128,
  "num_attention_heads": 48, "num_key_value_heads": 8, "hidden_act": "silu", "max_position_embeddings": 196608,
  "rms_norm_eps": 1e-6, "rope_theta": 5e6, "num_experts_per_tok": 8, "num_local_experts": 256})";

Attention read_attention(const Field& config) {
  const Heads heads = read_heads(config);
  const int64_t rotated = config["rotary_dim"].present() ? dimension(config["rotary_dim"], heads.size) : heads.size;
  const bool has_share =
      rope_parameters(config)["partial_rotary_factor"].or_else(config["partial_rotary_factor"]).present();
  return {.heads = heads,
          .rope = read_rope(config, has_share ? heads.size : rotated),
          .query_norm = rms_norm(config).named("q_norm"),
          .key_norm = rms_norm(config).named("k_norm"),
          .norm_across_heads = true};
}

Model declare(const Field& config) {
  require_usual(config["scoring_func"], {"sigmoid"});
  Experts experts = mixtral_experts(config);
  experts.routing.scoring = Scoring::kSigmoid;
  experts.selection_bias = "e_score_correction_bias";
  return mixtral_model(config, read_attention(config), experts);
}

Family family() { return {.name = "minimax_m2", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::minimax_m2
