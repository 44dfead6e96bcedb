// The architectures in which some layers are recurrent, and Granite's, which has models with and without such layers.
#include <cmath>

#include "base/lists.h"
#include "gguf/rope_keys.h"
#include "model/blocks/attention.h"
#include "model/blocks/mamba.h"
#include "model/config.h"

namespace tare {
namespace {

// A layer without KV heads is recurrent.
void read_recurrent_layers(StoredModel& stored, std::string_view type) {
  stored.set_layer_types(type, [keys = stored.key_heads()](int64_t layer) { return keys[layer] == 0; });
}

// llama.cpp needs a convolution that has a state.
int64_t read_taps(const Field& taps) {
  if (taps.integer() < 2) taps.fail_type("at least 2");
  return dimension(taps);
}

void read_mamba_sizes(StoredModel& stored) {
  stored.take("mamba_n_heads", "ssm.time_step_rank");
  stored.take("mamba_n_groups", "ssm.group_count");
  stored.take("mamba_d_state", "ssm.state_size");
  stored.set("mamba_d_conv", read_taps(stored.key("ssm.conv_kernel")));
}

// tare keeps Granite's stream divided by the blocks' factor, and llama.cpp does not.
void add_granite_keys(const Field& config, const Model& model, Json& keys) {
  const double factor = positive_or(config["text_config"].or_else(config)["residual_multiplier"], 1);
  keys["attention.layer_norm_rms_epsilon"] = model.final_norm.epsilon * factor * factor;
  keys["residual_scale"] = factor;
  keys["embedding_scale"] = model.embedding_scale * factor;
  keys["logit_scale"] = 1 / model.logit_scale;
  const auto* attention = block_in<Attention>(model);
  if (attention == nullptr) return;
  keys["attention.scale"] = attention->scale;
  keys["rope.scaling.finetuned"] = attention->rope.origin().base > 0;  // Despite its name, this turns RoPE on.
}

void read_granite(StoredModel& stored) {
  const auto factor = [&](std::string_view name, double usual) {
    return stored.key(name).number_or(0) != 0 ? positive(stored.key(name)) : usual;
  };
  stored.set("residual_multiplier", factor("residual_scale", 1));
  stored.set("embedding_multiplier", factor("embedding_scale", 1));
  stored.set("logits_scaling", factor("logit_scale", 1));
  stored.set("attention_multiplier", factor("attention.scale", 1 / std::sqrt(stored.head_size())));
  const int64_t shared_width = stored.key("expert_shared_feed_forward_length").integer_or(0);
  stored.set("shared_intermediate_size", stored.has_experts() ? shared_width : stored.mlp_width());
  stored.set("num_local_experts", 0);
  if (stored.has_experts()) read_expert_sizes(stored, "num_local_experts");
  const bool has_rope = stored.key("rope.scaling.finetuned").boolean_or(true);
  const bool has_mamba = contains(stored.key_heads(), 0);
  if (has_mamba || !has_rope) {
    stored.set_family("granitemoehybrid", "GraniteMoeHybrid");
    stored.set("position_embedding_type", has_rope ? "rope" : "nope");
    read_recurrent_layers(stored, "linear_attention");
  } else if (stored.has_experts()) {
    stored.set_family("granitemoeshared", "GraniteMoeShared");
  } else {
    stored.set_family("granite", "Granite");
  }
  if (!has_mamba) return;
  read_mamba_sizes(stored);
  if (stored.key("ssm.group_count").integer() > 1) {
    stored.refuse("ssm.group_count", "llama.cpp normalises each group apart, and Granite all together");
  }
}

// The factors of the published models are in the stored weights.
void read_falcon_h1(StoredModel& stored) {
  stored.set_family("falcon_h1", "FalconH1");
  read_mamba_sizes(stored);
  stored.take("mamba_d_ssm", "ssm.inner_size");
  stored.set("mamba_rms_norm", stored.has_in_layers("ssm_norm.weight"));
  stored.set("mamba_norm_before_gate", false);
}

void read_nemotron_h(StoredModel& stored) {
  stored.set_family("nemotron_h", "NemotronH");
  const int64_t heads = dimension(stored.key("ssm.time_step_rank"));
  stored.set("mamba_num_heads", heads);
  stored.set("mamba_head_dim", dimension(stored.key("ssm.inner_size")) / heads);
  stored.take("n_groups", "ssm.group_count");
  stored.take("ssm_state_size", "ssm.state_size");
  stored.set("conv_kernel", read_taps(stored.key("ssm.conv_kernel")));
  stored.set("time_step_min", 0.0);
  stored.set("layer_norm_epsilon", stored.config()["rms_norm_eps"]);
  const std::vector<int64_t> widths = stored.layer_counts("feed_forward_length");
  const char mlp = stored.has_experts() ? 'E' : '-';
  std::string pattern;
  for (const int64_t keys : stored.key_heads()) {
    const char mixer = keys > 0 ? '*' : 'M';
    pattern += widths[pattern.size()] > 0 ? mlp : mixer;
  }
  stored.set("hybrid_override_pattern", pattern);
  if (!stored.has_experts()) return;
  read_grouped_experts(stored);
  stored.take("moe_shared_expert_intermediate_size", "expert_shared_feed_forward_length");
  if (stored.key("moe_latent_size").integer_or(0) != 0) stored.take("moe_latent_size", "moe_latent_size");
}

void read_lfm2(StoredModel& stored) {
  if (stored.key("attention.sliding_window").integer_or(0) != 0) {
    stored.refuse("attention.sliding_window", "tare does not run LFM2 with a window");
  }
  stored.set_family("lfm2", "Lfm2");
  read_recurrent_layers(stored, "conv");
  stored.set("norm_eps", stored.config()["rms_norm_eps"]);
  stored.set("conv_L_cache", read_taps(stored.key("shortconv.l_cache")));
  stored.set("block_auto_adjust_ff_dim", false);
  if (!stored.has_experts()) return;
  stored.set_family("lfm2_moe", "Lfm2Moe");
  require_sigmoid_scores(stored);
  read_expert_sizes(stored, "num_experts");
  stored.set("num_dense_layers", stored.key("leading_dense_block_count").integer_or(0));
}

// llama.cpp has one size for keys and values.
void read_qwen_hybrid(StoredModel& stored) {
  stored.take("linear_key_head_dim", "ssm.state_size");
  stored.take("linear_value_head_dim", "ssm.state_size");
  stored.take("linear_num_key_heads", "ssm.group_count");
  stored.take("linear_num_value_heads", "ssm.time_step_rank");
  stored.set("linear_conv_kernel_dim", read_taps(stored.key("ssm.conv_kernel")));
  stored.set("full_attention_interval", stored.key("full_attention_interval").count_or(4));
  if (stored.architecture().name == "qwen35") return stored.set_family("qwen3_5_text", "Qwen3_5");
  read_expert_sizes(stored, "num_experts");
  if (stored.architecture().name == "qwen35moe") return stored.set_family("qwen3_5_moe_text", "Qwen3_5Moe");
  stored.set_family("qwen3_next", "Qwen3Next");
}

// Unlike in the other hybrids, llama.cpp finds the recurrent layers by their interval.
void add_qwen_hybrid_keys(const Field& /*config*/, const Model& model, Json& keys) {
  if (const auto* attention = block_in<Attention>(model)) keys["attention.head_count_kv"] = attention->heads.keys;
}

void read_kimi_linear(StoredModel& stored) {
  stored.set_family("kimi_linear", "KimiLinear");
  require_sigmoid_scores(stored);
  read_latent_attention(stored);
  read_grouped_experts(stored);
  read_recurrent_layers(stored, "linear_attention");

  stored.set("q_lora_rank", Json());
  stored.set("norm_topk_prob", true);
  stored.set("linear_num_heads", stored.heads());
  stored.take("linear_head_dim", "kda.head_dim");
  stored.set("linear_conv_kernel_dim", read_taps(stored.key("ssm.conv_kernel")));
}

}  // namespace

std::vector<GgufArchitecture> recurrent_architectures() {
  using enum GgufArchitecture::Feature;
  constexpr uint32_t kAsGranite = kPermutes | kRopeFreqs | kOutputBias | kMlpBias;
  constexpr uint32_t kAsQwen35 = kPartialRope | kNoInputBias | kAxisSections | kInterleavedAxes;
  constexpr std::pair kOneNorm{"ffn_norm.weight", "attn_norm.weight"};
  constexpr std::pair kLfm2Norm{"output_norm.weight", "token_embd_norm.weight"};
  constexpr std::string_view kLeastStep = R"({"time_step_min": 0.001})";
  const auto has_experts = [](const Model& model) { return model.has_experts(); };
  return {
      {.name = "granitehybrid",
       .families = {"granitemoehybrid"},
       .features = kAsGranite,
       .suits = [](const Model& model) { return block_in<Mamba>(model) != nullptr; },
       .add_keys = add_granite_keys,
       .read = read_granite},
      {.name = "granitemoe",
       .families = {"granitemoe", "granitemoeshared", "granitemoehybrid"},
       .features = kAsGranite | kLongRope,
       .suits = has_experts,
       .add_keys = add_granite_keys,
       .read = read_granite},
      {.name = "granite",
       .families = {"granite", "granitemoeshared", "granitemoehybrid"},
       .features = kAsGranite | kLongRope,
       .add_keys = add_granite_keys,
       .read = read_granite},
      {.name = "falcon-h1",
       .families = {"falcon_h1"},
       .features = kPartialRope | kMlpBias | kFoldsScales,
       .renamed = {"ffn_norm.weight", "ffn_norm"},
       .read = read_falcon_h1},
      {.name = "nemotron_h_moe",
       .families = {"nemotron_h"},
       .features = kNoRope,
       .renamed = kOneNorm,
       .approximated = kLeastStep,
       .suits = has_experts,
       .read = read_nemotron_h},
      {.name = "nemotron_h",
       .families = {"nemotron_h"},
       .features = kNoRope | kMlpBias,
       .renamed = kOneNorm,
       .approximated = kLeastStep,
       .read = read_nemotron_h},
      {.name = "lfm2",
       .families = {"lfm2"},
       .features = kPartialRope | kSquareAttention,
       .renamed = kLfm2Norm,
       .read = read_lfm2},
      {.name = "lfm2moe",
       .families = {"lfm2_moe"},
       .features = kPartialRope | kSquareAttention,
       .renamed = kLfm2Norm,
       .read = read_lfm2},
      {.name = "qwen3next",
       .families = {"qwen3_next"},
       .features = kPartialRope | kNoInputBias,
       .renamed = kMlpNormAfterAttention,
       .add_keys = add_qwen_hybrid_keys,
       .read = read_qwen_hybrid},
      {.name = "qwen35",
       .families = {"qwen3_5", "qwen3_5_text"},
       .features = kAsQwen35,
       .renamed = kMlpNormAfterAttention,
       .add_keys = add_qwen_hybrid_keys,
       .read = read_qwen_hybrid},
      {.name = "qwen35moe",
       .families = {"qwen3_5_moe", "qwen3_5_moe_text"},
       .features = kAsQwen35,
       .renamed = kMlpNormAfterAttention,
       .add_keys = add_qwen_hybrid_keys,
       .read = read_qwen_hybrid},
      {.name = "kimi-linear", .families = {"kimi_linear"}, .features = kNoRope | kOwnHead, .read = read_kimi_linear},
  };
}

}  // namespace tare
