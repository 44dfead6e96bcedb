// Kimi Linear: DeepSeek-V3 without positions, in which most layers have Kimi Delta Attention.
#include "model/blocks/delta_attention.h"
#include "model/blocks/recurrence.h"
#include "model/families/common/deepseek.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::kimi_linear {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 163840, "hidden_size": 2304, "intermediate_size": 9216, "moe_intermediate_size": 1024,
  "num_hidden_layers": 27, "num_attention_heads": 32, "n_shared_experts": 1, "routed_scaling_factor": 2.446,
  "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128, "qk_nope_head_dim": 128, "num_experts_per_tok": 8,
  "norm_topk_prob": true, "hidden_act": "silu", "max_position_embeddings": 1048576, "rms_norm_eps": 1e-5,
  "n_routed_experts": 256, "first_k_dense_replace": 1, "linear_head_dim": 128, "linear_num_heads": 32,
  "linear_conv_kernel_dim": 4})";

Field with_usual_keys(const Field& config) {
  Json json = config.json();
  for (const auto& [own, usual] : {std::pair("model_max_length", "max_position_embeddings"),
                                   {"moe_renormalize", "norm_topk_prob"},
                                   {"num_expert_group", "n_group"},
                                   {"num_local_experts", "n_routed_experts"},
                                   {"num_experts_per_token", "num_experts_per_tok"},
                                   {"num_shared_experts", "n_shared_experts"},
                                   {"moe_router_activation_func", "scoring_func"}}) {
    if (config[own].present()) json[usual] = config[own].json();
  }
  return {std::move(json), config.file()};
}

DeltaAttention read_delta_attention(const Field& config) {
  const Field own = config["linear_attn_config"];
  const int64_t size = dimension(own["head_dim"].or_else(config["linear_head_dim"]), kMaxHeadSize);
  return {.heads = dimension(own["num_heads"].or_else(config["linear_num_heads"]), kMaxDimension / size),
          .size = size,
          .taps = dimension(own["short_conv_kernel_size"].or_else(config["linear_conv_kernel_dim"]), kMaxTaps),
          .activation = read_activation(config["hidden_act"]),
          .norm = rms_norm(config).named("o_norm")};
}

Model declare(const Field& given) {
  const Field config = with_usual_keys(given);
  require_usual(config["mla_use_nope"], {true});
  LatentAttention latent = deepseek_attention(config);
  latent.rope = {};
  const Block full("self_attn", latent);
  const Block linear("self_attn", read_delta_attention(config));
  Experts experts = grouped_experts(config, config["hidden_act"]);
  experts.expert.input_modules = {"w1", "w3"};
  experts.expert.output_module = "w2";
  const Field listed = config["linear_attn_config"]["kda_layers"];  // It counts from 1.
  const auto attention = [&](int64_t index) {
    const bool is_linear = listed.present() ? lists_layer(listed, index + 1) : index == 0 || index % 4 != 0;
    return is_sliding(config, index, is_linear, "linear_attention") ? linear : full;
  };
  Model model = deepseek_model(config, attention, {"block_sparse_moe", experts});
  // transformers saves the dense layers' MLPs under the experts' name.
  for (const std::string part : {".gate_proj.", ".up_proj.", ".down_proj."})
    model.renames.emplace_back(".block_sparse_moe" + part, ".mlp" + part);
  return model;
}

Family family() { return {.name = "kimi_linear", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::kimi_linear
