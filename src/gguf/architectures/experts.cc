// The architectures of mixtures of experts.
#include "model/blocks/experts.h"
#include "gguf/rope_keys.h"
#include "model/config.h"

namespace tare {
namespace {

void read_qwen2_moe(StoredModel& stored) {
  stored.set_family("qwen2_moe", "Qwen2Moe");
  read_expert_sizes(stored, "num_experts");
  stored.set("qkv_bias", stored.config()["attention_bias"]);
}

void read_qwen3_moe(StoredModel& stored) {
  stored.set_family("qwen3_moe", "Qwen3Moe");
  read_expert_sizes(stored, "num_experts");
  stored.set("norm_topk_prob", true);
}

// Early files lack the key, and llama.cpp then knows GLM-4.7-Flash by its sizes.
bool deepseek_has_sigmoids(StoredModel& stored) {
  const bool is_glm = (stored.layers() == 47 || stored.layers() == 48) && stored.config()["vocab_size"] == 154880;
  return has_sigmoid_scores(stored, is_glm);
}

void read_latent_mixture(StoredModel& stored) {
  read_latent_attention(stored);
  read_grouped_experts(stored);
  stored.set("rope_parameters", read_latent_rope_parameters(stored));
}

void read_deepseek(StoredModel& stored) {
  read_latent_mixture(stored);
  Json& config = stored.config();
  // llama.cpp knows the models without compressed queries by their sizes.
  const int64_t layers = stored.layers();
  if (layers == 26 || layers == 27 || (layers == 48 && config["vocab_size"] == 128256))
    stored.set("q_lora_rank", Json());
  const bool queries_grow = stored.key("attention.temperature_scale").number_or(0) != 0;
  if (queries_grow) read_query_gain(stored, stored.key("attention.temperature_length").count());
  if (deepseek_has_sigmoids(stored)) {
    if (queries_grow) stored.refuse("attention.temperature_scale", "tare runs this only with softmax routing");
    stored.set_family("deepseek_v3", "DeepseekV3");
  } else if (queries_grow || config["n_group"] != 1 || config["norm_topk_prob"] == true) {
    stored.set_family("mistral4", "Mistral4");
  } else {
    stored.set_family("deepseek_v2", "DeepseekV2");
  }
}

// llama.cpp loads the indexer and does not run it, which is the same up to the number of keys that it keeps.
void read_glm_dsa(StoredModel& stored) {
  stored.set_family("glm_moe_dsa", "GlmMoeDsa");
  require_sigmoid_scores(stored);
  read_latent_mixture(stored);
  stored.take("index_n_heads", "attention.indexer.head_count");
  stored.take("index_head_dim", "attention.indexer.key_length");
  stored.take("index_topk", "attention.indexer.top_k");
  stored.set("max_position_embeddings", std::min(stored.context(), stored.key("attention.indexer.top_k").count()));
}

void read_glm4_moe(StoredModel& stored) {
  stored.set_family("glm4_moe", "Glm4Moe");
  require_sigmoid_scores(stored);
  read_grouped_experts(stored);
  stored.set("use_qk_norm", stored.has_in_layers("attn_q_norm.weight"));
}

void read_minimax(StoredModel& stored) {
  stored.set_family("minimax_m2", "MiniMaxM2");
  require_sigmoid_scores(stored);
  read_expert_sizes(stored, "num_local_experts");
}

void read_gpt_oss(StoredModel& stored) {
  stored.set_family("gpt_oss", "GptOss");
  read_expert_sizes(stored, "num_local_experts");
  stored.take("intermediate_size", "expert_feed_forward_length");
  stored.set("attention_bias", true);
  stored.set_windows(stored.key("attention.sliding_window").count());
}

void add_llama4_keys(const Field& /*config*/, const Model& model, Json& keys) {
  keys["interleave_moe_layer_step"] = first_layer_with<Experts>(model) + 1;
}

// llama.cpp has the published models' chunks and query gains built in, and knows Maverick by its number of experts.
void read_llama4(StoredModel& stored) {
  if (stored.key("attention.sliding_window").integer_or(1) == 0) {
    stored.refuse("attention.sliding_window", "tare does not run llama.cpp's Llama 4 without chunks");
  }
  require_usual(stored.key("attention.sliding_window_pattern"), {4});
  stored.set_family("llama4_text", "Llama4");
  read_expert_sizes(stored, "num_local_experts");
  stored.set("intermediate_size_mlp", stored.config()["intermediate_size"]);
  stored.take("intermediate_size", "expert_feed_forward_length");
  stored.take("interleave_moe_layer_step", "interleave_moe_layer_step");
  stored.set("use_qk_norm", stored.key("expert_count").integer() != 128);
}

void read_ernie_moe(StoredModel& stored) {
  stored.set_family("ernie4_5_moe", "Ernie4_5_Moe");
  read_expert_sizes(stored, "moe_num_experts");
  stored.take("moe_k", "expert_used_count");
  stored.take("moe_layer_interval", "interleave_moe_layer_step");
  stored.set("moe_layer_start_index", stored.key("leading_dense_block_count").integer_or(0));
  stored.set("moe_num_shared_experts", stored.key("expert_shared_feed_forward_length").integer_or(0) /
                                           dimension(stored.key("expert_feed_forward_length")));
}

void read_hunyuan_moe(StoredModel& stored) {
  stored.set_family("hunyuan_v1_moe", "HunYuanMoEV1");
  read_expert_sizes(stored, "num_experts");
  stored.take("moe_topk", "expert_used_count");
}

}  // namespace

std::vector<GgufArchitecture> expert_architectures() {
  using enum GgufArchitecture::Feature;
  return {
      {.name = "qwen2moe", .families = {"qwen2_moe"}, .features = kSquareAttention | kOwnHead, .read = read_qwen2_moe},
      {.name = "qwen3moe", .families = {"qwen3_moe"}, .read = read_qwen3_moe},
      {.name = "qwen3vlmoe",
       .families = {"qwen3_vl_moe"},
       .features = kAxisSections | kInterleavedAxes,
       .read = read_qwen3_moe},
      {.name = "deepseek2",
       .families = {"deepseek_v2", "deepseek_v3", "kimi_k2", "kimi_k25", "glm4_moe_lite"},
       .log_multiplier_unit = 0.1,
       .approximated = R"({"rope_parameters": {"beta_fast": 1}})",
       .read = read_deepseek},
      {.name = "mistral4", .families = {"mistral4"}, .log_multiplier_unit = 0.1, .read = read_deepseek},
      {.name = "glm-dsa", .families = {"glm_moe_dsa"}, .read = read_glm_dsa},
      {.name = "glm4moe",
       .families = {"glm4_moe"},
       .features = kPartialRope,
       .renamed = kMlpNormAfterAttention,
       .read = read_glm4_moe},
      {.name = "minimax-m2",
       .families = {"minimax_m2"},
       .features = kPartialRope | kNoInputBias | kOwnHead,
       .read = read_minimax},
      {.name = "gpt-oss",
       .families = {"gpt_oss"},
       .features = kOutputBias | kOwnHead,
       .window_period = 2,
       .renamed = kMlpNormAfterAttention,
       .approximated = R"({"rope_parameters": {"truncate": false}})",
       .read = read_gpt_oss},
      {.name = "llama4",
       .families = {"llama4", "llama4_text"},
       .features = kRopeFreqs,
       .add_keys = add_llama4_keys,
       .read = read_llama4},
      {.name = "ernie4_5-moe",
       .families = {"ernie4_5_moe"},
       .add_keys = [](const Field& /*config*/, const Model& /*model*/,
                      Json& keys) { keys["interleave_moe_layer_step"] = 1; },
       .read = read_ernie_moe},
      {.name = "hunyuan-moe", .families = {"hunyuan_v1_moe"}, .read = read_hunyuan_moe},
  };
}

}  // namespace tare
