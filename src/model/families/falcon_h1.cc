// Falcon-H1: Mamba2 and attention read one norm, and nearly every product has a factor.
#include "model/families/common/llama.h"
#include "model/families/common/mamba.h"
#include "model/family.h"

namespace tare::families::falcon_h1 {

constexpr std::string_view kDefaults = R"({
  "vocab_size": 128000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "hidden_act": "silu",
  "num_attention_heads": 32, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "max_position_embeddings": 8192,
  "mamba_d_ssm": 1024})";

Model declare(const Field& config) {
  const Norm norm = rms_norm(config);
  const auto factor = [&](const std::string& name) { return positive_or(config[name + "_multiplier"], 1); };
  const auto listed = [](const Field& list, int64_t index) {
    return list.present() ? positive(layer_entry(list, index)) : 1;
  };
  Mamba mamba = read_mamba_keys(config, config["mamba_d_ssm"]);
  mamba.output_bias = config["projectors_bias"].boolean_or(false);
  if (config["mamba_rms_norm"].boolean_or(false)) mamba.norm = norm.named("norm");
  mamba.norm_before_gate = config["mamba_norm_before_gate"].boolean_or(true);
  for (int part = 0; double& scale : mamba.scales) scale = listed(config["ssm_multipliers"], part++);
  Attention attention = llama_attention(config);
  attention.key_scale = factor("key");
  Mlp mlp = llama_mlp(config);
  mlp.gate_scale = listed(config["mlp_multipliers"], 0);
  Model model = llama_model(config, norm, [&](int64_t /*index*/) {
    Layer layer{{.norm = norm.named("input_layernorm"), .block = {"mamba", mamba}, .input = BranchInput::kLent},
                {.block = {"self_attn", attention}, .input = BranchInput::kBorrowed},
                {.norm = norm.named("pre_ff_layernorm"), .block = {"feed_forward", mlp}}};
    std::tie(layer[0].input_scale, layer[0].output_scale) = std::pair(factor("ssm_in"), factor("ssm_out"));
    std::tie(layer[1].input_scale, layer[1].output_scale) = std::pair(factor("attention_in"), factor("attention_out"));
    layer[2].output_scale = listed(config["mlp_multipliers"], 1);
    return layer;
  });
  model.final_norm = norm.named("final_layernorm");
  model.side_width = model.width;
  model.embedding_scale = factor("embedding");
  model.logit_scale = factor("lm_head");
  return model;
}

Family family() { return {.name = "falcon_h1", .defaults = kDefaults, .declare = declare}; }

}  // namespace tare::families::falcon_h1
