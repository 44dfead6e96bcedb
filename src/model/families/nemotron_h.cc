// Nemotron-H: one block per layer, which is Mamba2, attention without positions, an MLP without a gate, or a mixture
// of such MLPs.
#include <fmt/format.h>

#include "model/blocks/after_experts.h"
#include "model/blocks/mamba.h"
#include "model/blocks/recurrence.h"
#include "model/families/common/deepseek.h"
#include "model/family.h"

namespace tare::families::nemotron_h {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 131072, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
  "max_position_embeddings": 4096, "intermediate_size": 21504, "mlp_hidden_act": "relu2", "ssm_state_size": 128,
  "mamba_num_heads": 128, "mamba_head_dim": 64, "mamba_hidden_act": "silu", "n_groups": 8, "conv_kernel": 4,
  "time_step_min": 0.001, "use_conv_bias": true, "layer_norm_epsilon": 1e-5, "n_routed_experts": 8,
  "moe_intermediate_size": 7688, "moe_shared_expert_intermediate_size": 7688, "num_experts_per_tok": 2,
  "routed_scaling_factor": 1.0, "norm_topk_prob": true})";

Mamba read_mamba(const Field& config, const Norm& norm) {
  const int64_t head_size = dimension(config["mamba_head_dim"], kMaxHeadSize);
  const int64_t heads = dimension(config["mamba_num_heads"], kMaxDimension / head_size);
  const Field groups = config["mamba_n_groups"].or_else(config["n_groups"]);
  if (heads % dimension(groups) != 0) groups.fail_type("a divisor of mamba_num_heads");
  return {.heads = heads,
          .head_size = head_size,
          .groups = dimension(groups),
          .state_size = dimension(config["ssm_state_size"], std::min(kMaxHeadSize, kMaxDimension / dimension(groups))),
          .taps = dimension(config["mamba_d_conv"].or_else(config["conv_kernel"]), kMaxTaps),
          .activation = read_activation(config["mamba_hidden_act"]),
          .dt_min = config["mamba_dt_min"].or_else(config["time_step_min"]).number(),
          .input_bias = config["use_bias"].boolean_or(false),
          .output_bias = config["use_bias"].boolean_or(false),
          .convolution_bias = config["mamba_conv_bias"].or_else(config["use_conv_bias"]).boolean(),
          .norm = norm.named("norm")};
}

// The experts may work in a narrower space than the stream's, from which a second branch brings their sum back.
Layer experts_layer(const Field& config, const Norm& norm, Mlp mlp) {
  require_usual(config["mlp_bias"], {false});
  Experts experts = grouped_experts(config, config["mlp_hidden_act"]);
  mlp.width = experts.expert.width;
  experts.expert = mlp;
  mlp.width = dimension(config["moe_shared_expert_intermediate_size"]);
  experts.shared = mlp;
  if (!config["moe_latent_size"].present()) return {Branch{.norm = norm, .block = {"mixer", experts}}};
  experts.latent_width = dimension(config["moe_latent_size"], dimension(config["hidden_size"]));
  experts.sums_into_side = true;
  return {Branch{.norm = norm, .block = {"mixer", experts}},
          Branch{.block = {"mixer", LatentUpProjection{experts.latent_width}}}};
}

Model declare(const Field& config) {
  const Norm norm{.epsilon = positive(config["layer_norm_epsilon"])};
  const Mlp mlp{.width = dimension(config["intermediate_size"]),
                .activation = read_activation(config["mlp_hidden_act"]),
                .gated = false,
                .bias = config["mlp_bias"].boolean_or(false),
                .input_modules = {"up_proj"}};
  // The layers' kinds are a list of names, or a string with a letter for each layer.
  const Field kinds = config["hybrid_override_pattern"].or_else(config["layer_types"]);
  const Field given = config["layers_block_type"].present() ? config["layers_block_type"] : kinds;
  const auto mixer = [&](const std::string& kind) -> Block {
    if (kind == "M" || kind == "mamba" || kind == "linear_attention") return {"mixer", read_mamba(config, norm)};
    if (kind == "*" || kind == "attention" || kind == "full_attention") {
      return {"mixer", Attention{.heads = read_heads(config)}};
    }
    if (kind == "-" || kind == "mlp") return {"mixer", mlp};
    given.fail(fmt::format("\"{}\" is not a kind of layer that tare knows", kind),
               "use a model with only Mamba2, attention, MLP and expert layers");
  };
  const auto* letters = given.json().get_ptr<const std::string*>();
  const int64_t count = letters != nullptr ? std::ssize(*letters) : std::ssize(given.items());
  if (count < 1 || count > kMaxLayers) given.fail_type(fmt::format("the kinds of 1 to {} layers", kMaxLayers));
  std::vector<Layer> layers(count);
  int64_t side_width = 0;
  for (int64_t index = 0; index < count; ++index) {
    const std::string kind = letters != nullptr ? letters->substr(index, 1) : layer_entry(given, index).string();
    if (kind == "E" || kind == "moe") {
      layers[index] = experts_layer(config, norm.named("norm"), mlp);
      side_width = config["moe_latent_size"].integer_or(0);
    } else {
      layers[index] = {Branch{.norm = norm.named("norm"), .block = mixer(kind)}};
    }
  }
  return {.width = dimension(config["hidden_size"]),
          .vocabulary = dimension(config["vocab_size"]),
          .context = config["max_position_embeddings"].count(),
          .prefix = "backbone",
          .embedding = "embeddings",
          .layers = std::move(layers),
          .final_norm = norm.named("norm_f"),
          .tied = config["tie_word_embeddings"].boolean_or(false),
          .side_width = side_width};
}

Family family() { return {.name = "nemotron_h", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::nemotron_h
