// ERNIE 4.5 with experts, which are chosen by softmax scores and a selection bias.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::ernie4_5_moe {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 103424, "hidden_size": 2560, "intermediate_size": 12288, "num_hidden_layers": 28,
  "num_attention_heads": 20, "num_key_value_heads": 4, "hidden_act": "silu", "max_position_embeddings": 131072,
  "rms_norm_eps": 1e-5, "rope_theta": 500000, "tie_word_embeddings": true, "moe_intermediate_size": 1536, "moe_k": 6,
  "moe_num_experts": 64, "moe_num_shared_experts": 2})";

Model declare(const Field& config) {
  require_usual(config["use_bias"], {false});
  Model model = ernie4_5::family().declare(config);
  Experts experts{.count = dimension(config["moe_num_experts"], kMaxExperts),
                  .expert = llama_mlp(config),
                  .selection_bias = "moe_statics.e_score_correction_bias",
                  .selection_bias_is_row = true};
  experts.expert.width = dimension(config["moe_intermediate_size"]);
  experts.routing = {.chosen = dimension(config["moe_k"], experts.count), .renormalize = true};
  if (const Field shared = config["moe_num_shared_experts"]; shared.integer_or(0) != 0)
    experts.shared.emplace(experts.expert).width *= dimension(shared, kMaxExperts);
  const int64_t last = config["moe_layer_end_index"].integer_or(-1);
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    const bool is_within = index >= config["moe_layer_start_index"].integer_or(1) && (last == -1 || index <= last);
    if (is_within && (index + 1) % config["moe_layer_interval"].count_or(1) == 0)
      model.layers[index][1].block = {"mlp", experts};
  }
  model.renames = {{".gate.moe_statics.", ".moe_statics."}};
  return model;
}

Family family() { return {.name = "ernie4_5_moe", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::ernie4_5_moe
