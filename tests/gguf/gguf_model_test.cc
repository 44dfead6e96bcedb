#include "gguf/gguf_model.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "model/family.h"

namespace tare {
namespace {

using testing::HasSubstr;

// The family's defaults are the sizes of a published model.
Field config_of(const std::string& type, const std::string& keys) {
  Json json = parse_json("{" + keys + "}", JsonSyntax::kStrict, "config.json");
  json["model_type"] = type;
  return {json, "config.json"};
}

std::string objection(const std::string& type, const std::string& keys = "") {
  const Field config = config_of(type, keys);
  return gguf_objection(config, declare_model(config));
}

GgufModel described(const std::string& type, const std::string& keys = "") {
  const Field config = config_of(type, keys);
  return describe_as_gguf(config, declare_model(config));
}

GgufFiles files_of(const GgufModel& model) {
  Json keys = model.keys;
  keys["general.architecture"] = model.architecture;
  GgufFiles files{.paths = {"model.gguf"}, .keys = {std::move(keys), "model.gguf"}};
  for (const GgufEntry& entry : model.entries) {
    files.tensors.push_back({entry.name, find_ggml_type("F32"), entry.shape, "model.gguf"});
  }
  return files;
}

TEST(GgufObjection, NamesWhatTheKeysCannotState) {
  struct Case {
    std::string type;
    std::string keys;
    std::string words;
  };
  const std::string few = R"("num_hidden_layers": 4, "n_routed_experts": 16, "num_experts": 16, )";
  const std::vector<Case> cases{
      {"opt", "", "no architecture"},
      {"deepseek_v32", R"("num_hidden_layers": 1)", "no architecture"},
      {"llama", R"("hidden_act": "gelu")", "activation in layer 0"},
      {"llama", R"("partial_rotary_factor": 0.5)", "RoPE on a part"},
      {"llama", R"("num_hidden_layers": 513)", "more than 512 layers"},
      {"llama", R"("rope_scaling": {"type": "yarn", "factor": 4, "beta_fast": 4})", "RoPE in layer 0"},
      {"qwen2", R"("rope_scaling": {"type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4})",
       "RoPE in layer 0"},
      {"qwen2", R"("head_dim": 64)", "not as wide"},
      {"qwen3", R"("attention_bias": true)", "blk.0.attn_output.bias"},
      {"gpt2", R"("scale_attn_by_inverse_layer_idx": true)", "attention scale in layer 1"},
      {"mpt", R"("attn_config": {"softmax_scale": 0.5})", "attention scale"},
      {"mpt", R"("attn_config": {"qk_ln": true})", "does not take the tensor blk.0.attn_q_norm"},
      {"starcoder2", R"("use_bias": false)", "needs a tensor blk.0.attn_q.bias"},
      {"gemma2", R"("tie_word_embeddings": false)", "does not take the tensor output.weight"},
      {"gemma2", R"("query_pre_attn_scalar": 100)", "attention scale"},
      {"gemma2", R"("final_logit_softcapping": null)", "cap on the logits"},
      {"gemma3_text", R"("num_hidden_layers": 2, "layer_types": ["full_attention", "sliding_attention"])",
       "sliding window in layer 1"},
      {"gemma4_text", R"("num_kv_shared_layers": 3)", "shared_kv_layers"},
      {"exaone4", R"("max_position_embeddings": 8192)", "sliding window in layer 0"},
      {"smollm3", R"("no_rope_layer_interval": 2)", "RoPE in layer 1"},
      {"qwen3_moe", few + R"("norm_topk_prob": false)", "weighting of the experts"},
      {"qwen3_moe", few + R"("norm_topk_prob": true, "mlp_only_layers": [1])", "blk.1.ffn_gate.weight"},
      {"deepseek_v2",
       few + R"("topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2, "num_experts_per_tok": 2)",
       "grouping of the experts"},
      {"deepseek_v3", few + R"("rope_interleave": false)", "RoPE in layer 0"},
      {"deepseek_v3", few + R"("attention_bias": true)", ".bias"},
      {"deepseek_v3", few + R"("n_shared_experts": 0)", "ffn_gate_shexp"},
      {"deepseek_v3", few + R"("rms_norm_eps": 0.01)", "layer_norm_rms_epsilon"},
      {"deepseek_v3", R"("num_hidden_layers": 27, "n_routed_experts": 16)", "attn_q_a"},
      {"gpt_oss", R"("swiglu_limit": 2)", "activation"},
      {"hunyuan_v1_moe", R"("num_hidden_layers": 2, "num_experts": [4, 8])", "number of experts in layer 1"},
      {"llama4_text", R"("attention_chunk_size": 100)", "chunked attention"},
      {"llama4_text", R"("attn_scale": 0.2)", "scaling of the queries"},
      {"lfm2_moe", R"("routed_scaling_factor": 2, "full_attn_idxs": [1])", "weighting of the experts"},
      {"lfm2", R"("conv_bias": true, "full_attn_idxs": [1])", "shortconv.conv.bias"},
      {"falcon_h1", R"("mamba_rms_norm": true)", "gated norm"},
      {"nemotron_h", R"("hybrid_override_pattern": "M*", "time_step_min": 0.5)", "least time step"},
      {"nemotron_h", R"("hybrid_override_pattern": "M-")", "without attention"},
      {"qwen3_5_text", R"("linear_value_head_dim": 64)", "blk.0.attn_qkv.weight"},
  };
  for (const auto& [type, keys, words] : cases) EXPECT_THAT(objection(type, keys), HasSubstr(words)) << type << keys;
}

TEST(GgufObjection, RefusesAModelWithoutAHead) {
  const Field config = config_of("llama", "");
  Model model = declare_model(config);
  model.headless = true;
  EXPECT_THAT(gguf_objection(config, model), HasSubstr("no head"));
}

TEST(GgufModel, EndsTheContextWhereAnIgnoredLimitBegins) {
  EXPECT_EQ(described("mistral").keys["llama.context_length"], 4096);
  EXPECT_EQ(described("mistral", R"("sliding_window": null)").keys["llama.context_length"], 131072);
  EXPECT_EQ(described("gemma3_text").keys["gemma3.context_length"], 131072);
  EXPECT_EQ(described("glm_moe_dsa", R"("num_hidden_layers": 4)").keys["glm-dsa.context_length"], 2048);
}

TEST(GgufModel, WarnsOfWhatLlamaCppDoesOtherwise) {
  const auto warnings = [](const std::string& type, const std::string& keys = "") {
    const Field config = config_of(type, keys);
    return gguf_warnings(config, declare_model(config));
  };
  EXPECT_THAT(warnings("llama"), testing::IsEmpty());
  EXPECT_THAT(warnings("mistral"), testing::ElementsAre(HasSubstr("a context of 4096 tokens, and not 131072")));
  EXPECT_THAT(warnings("gpt_oss"), testing::ElementsAre(HasSubstr("approximates this model's RoPE")));
  const std::string long_rope = R"("head_dim": 4, "max_position_embeddings": 512, "rope_scaling": {"type": "longrope",
      "original_max_position_embeddings": 64, "short_factor": [1, 2], "long_factor": )";
  EXPECT_THAT(warnings("llama", long_rope + "[1, 8]}"), testing::ElementsAre(HasSubstr("--ctx-size 64 ")));
  EXPECT_THAT(warnings("llama", long_rope + "[1, 2]}"), testing::IsEmpty());
}

// Gives each key in turn a wrong value, and returns how many of those files are refused.
int64_t count_refusals(const GgufModel& model) {
  const std::vector<Json> values{Json(), 0, -1, 3, 1e30, INT64_MAX, "text", JsonArray{0, -1, 0, 7}};
  int64_t refusals = 0;
  GgufFiles files = files_of(model);
  const Json whole = files.keys.json();
  for (const auto& [key, unused] : model.keys.items()) {
    for (const Json& value : values) {
      Json keys = whole;
      keys[key] = value;
      files.keys = {std::move(keys), "model.gguf"};
      try {
        const Field config = config_from_gguf(files);
        describe_as_gguf(config, declare_model(config), &files);
      } catch (const Error& error) {
        EXPECT_EQ(error.problem().file, "model.gguf");
        ++refusals;
      }
    }
  }
  return refusals;
}

TEST(GgufConfig, GivesAModelOrNamesTheFile) {
  const std::string small = R"("num_hidden_layers": 4, "num_local_experts": 8, "num_experts": 8, "moe_num_experts": 8,
      "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1, "first_k_dense_replace": 1, "norm_topk_prob": true,
      "hybrid_override_pattern": "M*E", "full_attn_idxs": [1], "linear_attn_config": {"kda_layers": [1]})";
  for (const std::string type : {"mixtral", "ministral3", "gpt2", "mpt", "gemma3_text", "olmo3", "cohere2",
                                 "deepseek_v3", "glm_moe_dsa", "gpt_oss", "llama4_text", "ernie4_5_moe", "granitemoe",
                                 "falcon_h1", "nemotron_h", "lfm2_moe", "qwen3_next", "kimi_linear"}) {
    EXPECT_EQ(objection(type, small), "") << type;
    const GgufModel model = described(type, small);
    EXPECT_GT(count_refusals(model), std::ssize(model.keys)) << type;
  }
}

TEST(GgufConfig, RefusesAnUnknownArchitecture) {
  const auto read = [] { config_from_gguf(files_of({.architecture = "rwkv7"})); };
  EXPECT_THAT(read, testing::ThrowsMessage<Error>(HasSubstr("model.gguf: general.architecture: \"rwkv7\"")));
}

}  // namespace
}  // namespace tare
