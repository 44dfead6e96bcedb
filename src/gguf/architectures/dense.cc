// The architectures of models with attention and MLPs, and of the mixtures that share one with such a model.
#include <fmt/format.h>

#include <cmath>

#include "base/lists.h"
#include "gguf/rope_keys.h"
#include "model/blocks/attention.h"
#include "model/blocks/layer_input.h"
#include "model/blocks/projection.h"
#include "model/config.h"

namespace tare {
namespace {

void read_llama(StoredModel& stored) {
  if (!stored.has_experts()) return read_as_llama(stored);
  stored.set_family("mixtral", "Mixtral");
  read_expert_sizes(stored, "num_local_experts");
}

void read_mistral3(StoredModel& stored) {
  if (stored.key("attention.temperature_scale").number_or(0) == 0) return read_llama(stored);
  stored.set_family("ministral3", "Ministral3");
  read_query_gain(stored, stored.key("rope.scaling.original_context_length").count_or(stored.context()));
}

void read_qwen3(StoredModel& stored) { stored.set_family("qwen3", "Qwen3"); }

void read_gpt2(StoredModel& stored) {
  const Json config = stored.config();
  stored.config() = {{"model_type", "gpt2"}, {"architectures", JsonArray{"GPT2LMHeadModel"}}};
  for (const auto& [own, usual] : {std::pair("vocab_size", "vocab_size"),
                                   {"n_embd", "hidden_size"},
                                   {"n_layer", "num_hidden_layers"},
                                   {"n_head", "num_attention_heads"},
                                   {"n_positions", "max_position_embeddings"},
                                   {"n_inner", "intermediate_size"},
                                   {"layer_norm_epsilon", "rms_norm_eps"},
                                   {"tie_word_embeddings", "tie_word_embeddings"}}) {
    stored.set(own, config[usual]);
  }
}

// llama.cpp loads the norms of qk_ln, but aborts when it runs them.
void read_mpt(StoredModel& stored) {
  stored.set_family("mpt", "Mpt");
  stored.set("max_seq_len", stored.context());
  stored.set("layer_norm_epsilon", positive(stored.key("attention.layer_norm_epsilon")));
  stored.set("no_bias", stored.find("output_norm.bias") == nullptr);
  stored.set("ffn_config", {{"ffn_hidden_size", stored.mlp_width()}});
  stored.set("attn_config", {{"alibi_bias_max", positive(stored.key("attention.max_alibi_bias"))},
                             {"clip_qkv", stored.key("attention.clamp_kqv").number_or(0)}});
}

void read_starcoder2(StoredModel& stored) {
  stored.set_family("starcoder2", "Starcoder2");
  stored.set("norm_epsilon", positive(stored.key("attention.layer_norm_epsilon")));
}

void read_phi3(StoredModel& stored) {
  stored.set_family("phi3", "Phi3");
  stored.set("original_max_position_embeddings",
             stored.key("rope.scaling.original_context_length").count_or(stored.context()));
}

void read_glm4(StoredModel& stored) {
  const Field sections = stored.key("rope.dimension_sections");
  if (sections.present() && layer_entry(sections, 0).integer() > 0) {
    stored.refuse("rope.dimension_sections", "tare does not run the decoder of GLM-4V");
  }
  stored.set_family("glm4", "Glm4");
}

void read_cohere2(StoredModel& stored) {
  stored.set_family("cohere2", "Cohere2");
  stored.set_windows(stored.key("attention.sliding_window").count());
  stored.set("layer_norm_eps", positive(stored.key("attention.layer_norm_epsilon")));
  stored.set("logit_scale", stored.key("logit_scale").number() != 0 ? positive(stored.key("logit_scale")) : 1);
}

// llama.cpp gives windows only to a model of the largest one's depth.
void read_exaone4(StoredModel& stored) {
  stored.set_family("exaone4", "Exaone4");
  stored.set_windows(stored.layers() == 64 ? stored.key("attention.sliding_window").count_or(4096) : 0);
}

void read_olmo2(StoredModel& stored) {
  const int64_t window = stored.key("attention.sliding_window").integer_or(0);
  if (window <= 0) return stored.set_family("olmo2", "Olmo2");
  stored.set_family("olmo3", "Olmo3");
  stored.set_windows(window);
  const Json full = stored.config()["rope_parameters"];
  stored.set("rope_parameters",
             {{"full_attention", full},
              {"sliding_attention", {{"rope_type", "default"}, {"rope_theta", full["rope_theta"]}}}});
}

void read_hunyuan(StoredModel& stored) {
  stored.set_family("hunyuan_v1_dense", "HunYuanDenseV1");
  const Field alpha = stored.key("rope.scaling.alpha");
  if (alpha.number_or(0) <= 0) return;
  const auto size = static_cast<double>(stored.head_size());
  Json& base = stored.config()["rope_parameters"]["rope_theta"];
  base = base.get<double>() * std::pow(positive(alpha), size / (size - 2));
}

// A layer without heads has no attention, and one with only query heads has a linear in its place.
void add_deci_keys(const Field& /*config*/, const Model& model, Json& keys) {
  const int64_t heads = keys.value("attention.head_count", 0);
  keys["attention.head_count"] = mapped(model.layers, [&](const Layer& layer) {
    const auto* linear = block_in<Projection>(layer);
    return block_in<Attention>(layer) != nullptr || (linear != nullptr && linear->role == Role::kAttention) ? heads : 0;
  });
}

void read_deci(StoredModel& stored) {
  stored.set_family("nemotron-nas", "DeciLM");
  const std::vector<int64_t> heads = stored.layer_counts("attention.head_count");
  const std::vector<int64_t> keys = stored.key_heads();
  const std::vector<int64_t> widths = stored.layer_counts("feed_forward_length");
  JsonArray blocks;
  for (size_t layer = 0; layer < heads.size(); ++layer) {
    // llama.cpp drops such a layer's attention, and loses track of the wanted rows if it is the last.
    if (widths[layer] == 0 && (heads[layer] > 0 || layer + 1 == heads.size())) {
      stored.refuse("feed_forward_length", "llama.cpp needs an MLP after each attention, and in the last layer");
    }
    Json attention{{"no_op", heads[layer] == 0}, {"replace_with_linear", heads[layer] > 0 && keys[layer] == 0}};
    if (keys[layer] > 0) attention["n_heads_in_group"] = heads[layer] / keys[layer];
    blocks.push_back(
        {{"attention", attention}, {"ffn", {{"no_op", widths[layer] == 0}, {"intermediate_size", widths[layer]}}}});
  }
  stored.set("block_configs", std::move(blocks));
}

// llama.cpp has no key for the attention's scale, and knows the one model with an unusual scale by its depth.
void read_gemma_scale(StoredModel& stored, int64_t unusual_depth) {
  stored.set("query_pre_attn_scalar",
             stored.layers() == unusual_depth ? stored.width() / stored.heads() : stored.head_size());
}

void read_gemma2(StoredModel& stored) {
  stored.set_family("gemma2", "Gemma2");
  read_gemma_scale(stored, 46);
  stored.set_windows(stored.key("attention.sliding_window").count_or(4096));
  stored.set("attn_logit_softcapping", positive_or(stored.key("attn_logit_softcapping"), 50));
  stored.set("final_logit_softcapping", positive_or(stored.key("final_logit_softcapping"), 30));
}

void read_later_gemma(StoredModel& stored, int64_t sliding_head_size, double usual_cap) {
  const double cap = stored.key("final_logit_softcapping").number_or(usual_cap);
  stored.set("final_logit_softcapping", cap != 0 ? Json(cap) : Json());
  const Json full = stored.config()["rope_parameters"];
  stored.set("rope_parameters", {{"full_attention", full},
                                 {"sliding_attention", read_sliding_rope_parameters(stored, sliding_head_size)}});
}

void read_gemma3(StoredModel& stored) {
  stored.set_family("gemma3_text", "Gemma3");
  read_gemma_scale(stored, 62);
  stored.set_windows(stored.key("attention.sliding_window").integer_or(0));
  read_later_gemma(stored, stored.head_size(), 0);
}

void add_gemma4_keys(const Field& /*config*/, const Model& model, Json& keys) {
  std::vector<bool> sliding;
  int64_t borrowers = 0;
  for (const Layer& layer : model.layers) {
    const Attention& attention = *block_in<Attention>(layer);
    sliding.push_back(attention.window > 0);
    borrowers += attention.cache_use == CacheUse::kBorrowed ? 1 : 0;
    if (!sliding.back()) continue;
    keys["attention.key_length_swa"] = attention.heads.size;
    keys["attention.value_length_swa"] = attention.heads.size;
    keys["rope.dimension_count_swa"] = 2 * attention.rope.frequencies(1).size();
  }
  const auto* input = block_in<LayerInput>(model);
  keys["attention.sliding_window_pattern"] = sliding;
  keys["attention.shared_kv_layers"] = borrowers;
  keys["embedding_length_per_layer_input"] = input != nullptr ? input->size : 0;
  keys["final_logit_softcapping"] = model.logit_cap;
}

void read_gemma4_layers(StoredModel& stored) {
  const Field pattern = stored.key("attention.sliding_window_pattern");
  const auto slides = [&](int64_t layer) { return layer_entry(pattern, layer).boolean(); };
  const int64_t layers = stored.layers();
  if (slides(layers - 1)) stored.refuse("attention.sliding_window_pattern", "the last layer has a window");
  stored.set_layer_types("sliding_attention", slides);
  const Field shared = stored.key("attention.shared_kv_layers");
  const int64_t owners = layers - (shared.integer_or(0) != 0 ? dimension(shared, layers - 1) : 0);
  const std::vector<int64_t> keys = stored.key_heads();
  Json own_heads = JsonObject();
  for (int64_t layer = 0; layer < layers; ++layer) {
    const int64_t lender = owners - (slides(layer) ? 2 : 1);
    if (layer >= owners && (lender < 0 || slides(lender) != slides(layer) || slides(owners - 1))) {
      stored.refuse("attention.shared_kv_layers",
                    "llama.cpp shares only the caches of a sliding layer and the next full one");
    }
    if (slides(layer)) {
      stored.set("num_key_value_heads", keys[layer]);
    } else {
      own_heads[std::to_string(layer)] = {{"head_dim", stored.head_size()}, {"num_key_value_heads", keys[layer]}};
      if (layer < owners)
        stored.set("attention_k_eq_v", stored.find(fmt::format("blk.{}.attn_v.weight", layer)) == nullptr);
    }
  }
  stored.set("per_layer_config", std::move(own_heads));
  stored.set("num_kv_shared_layers", layers - owners);
}

void read_gemma4(StoredModel& stored) {
  stored.set_family("gemma4_text", "Gemma4");
  if (stored.find("rope_freqs.weight") == nullptr) stored.refuse("rope.freq_base", "the tensor rope_freqs is missing");
  const int64_t sliding_size = dimension(stored.key("attention.key_length_swa"), kMaxHeadSize);
  const std::vector<int64_t> widths = stored.layer_counts("feed_forward_length");
  stored.set("head_dim", sliding_size);
  stored.set("sliding_window", stored.key("attention.sliding_window").count());
  stored.set("intermediate_size", widths[0]);
  stored.set("use_double_wide_mlp", widths.back() != widths[0]);
  stored.set("hidden_size_per_layer_input", stored.key("embedding_length_per_layer_input").integer());
  stored.set("vocab_size_per_layer_input", stored.config()["vocab_size"]);
  read_later_gemma(stored, sliding_size, 30);
  read_gemma4_layers(stored);
  if (!stored.has_in_layers("ffn_gate_inp.weight")) return;
  stored.set("enable_moe_block", true);
  read_expert_sizes(stored, "num_experts");
  stored.take("top_k_experts", "expert_used_count");
}

}  // namespace

std::vector<GgufArchitecture> dense_architectures() {
  using enum GgufArchitecture::Feature;
  constexpr uint32_t kAsLlama = kPermutes | kRopeFreqs | kLongRope | kOutputBias | kMlpBias;
  return {
      {.name = "llama",
       .families = {"llama", "mistral", "ministral", "mixtral"},
       .features = kAsLlama,
       .read = read_llama},
      {.name = "mistral3",
       .families = {"mistral3", "ministral3"},
       .features = kAsLlama,
       .log_multiplier_unit = 1,
       .read = read_mistral3},
      {.name = "deci",
       .families = {"nemotron-nas"},
       .features = kAsLlama,
       .add_keys = add_deci_keys,
       .read = read_deci},
      {.name = "smollm3",
       .families = {"smollm3"},
       .features = kPermutes,
       .read = [](StoredModel& stored) { stored.set_family("smollm3", "SmolLM3"); }},
      {.name = "gpt2", .families = {"gpt2"}, .features = kNoRope | kOutputBias | kMlpBias, .read = read_gpt2},
      {.name = "mpt",
       .families = {"mpt"},
       .features = kNoRope | kFoldsScales | kOutputBias | kMlpBias,
       .read = read_mpt},
      {.name = "starcoder2",
       .families = {"starcoder2"},
       .features = kSquareAttention | kOutputBias | kMlpBias,
       .read = read_starcoder2},
      {.name = "qwen2", .families = {"qwen2"}, .features = kSquareAttention, .read = read_as_llama},
      {.name = "qwen2vl",
       .families = {"qwen2_vl", "qwen2_5_vl"},
       .features = kSquareAttention | kAxisSections,
       .read = read_as_llama},
      {.name = "qwen3", .families = {"qwen3"}, .read = read_qwen3},
      {.name = "qwen3vl", .families = {"qwen3_vl"}, .features = kAxisSections | kInterleavedAxes, .read = read_qwen3},
      {.name = "phi3",
       .families = {"phi3", "phi4", "phi4mm", "phi4_multimodal"},
       .features = kPartialRope | kLongRope | kSquareAttention | kFusedMlp,
       .read = read_phi3},
      {.name = "chatglm",
       .families = {"glm"},
       .features = kPartialRope | kSquareAttention | kFusedMlp,
       .read = [](StoredModel& stored) { stored.set_family("glm", "Glm"); }},
      {.name = "glm4", .families = {"glm4"}, .features = kPartialRope | kFusedMlp, .read = read_glm4},
      {.name = "cohere2",
       .families = {"cohere2"},
       .features = kPartialRope | kSquareAttention | kTiedHead,
       .window_period = 4,
       .add_keys = [](const Field& /*config*/, const Model& model,
                      Json& keys) { keys["logit_scale"] = model.logit_scale; },
       .read = read_cohere2},
      {.name = "exaone4",
       .families = {"exaone4"},
       .features = kRopeFreqs | kSquareAttention,
       .window_period = 4,
       .read = read_exaone4},
      {.name = "olmo2",
       .families = {"olmo2", "olmo3"},
       .features = kSquareAttention | kNoInputBias | kOwnHead,
       .window_period = 4,
       .read = read_olmo2},
      {.name = "seed_oss",
       .families = {"seed_oss"},
       .renamed = kMlpNormAfterAttention,
       .read = [](StoredModel& stored) { stored.set_family("seed_oss", "SeedOss"); }},
      {.name = "ernie4_5",
       .families = {"ernie4_5"},
       .read = [](StoredModel& stored) { stored.set_family("ernie4_5", "Ernie4_5"); }},
      {.name = "hunyuan-dense", .families = {"hunyuan_v1_dense"}, .read = read_hunyuan},
      {.name = "gemma",
       .families = {"gemma"},
       .features = kPartialRope | kTiedHead,
       .read = [](StoredModel& stored) { stored.set_family("gemma", "Gemma"); }},
      {.name = "gemma2",
       .families = {"gemma2"},
       .features = kPartialRope | kTiedHead,
       .window_period = 2,
       .read = read_gemma2},
      {.name = "gemma3",
       .families = {"gemma3", "gemma3_text"},
       .features = kPartialRope,
       .window_period = 6,
       .read = read_gemma3},
      {.name = "gemma4",
       .families = {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"},
       .features = kPartialRope | kRopeFreqs | kNoInputBias | kFusedExperts,
       .window_period = 6,
       .add_keys = add_gemma4_keys,
       .read = read_gemma4},
  };
}

}  // namespace tare
