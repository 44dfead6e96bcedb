// What Gemma 4 and its unified models, which have no towers, share.
#include "model/families/common/gemma.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "model/blocks/after_experts.h"
#include "model/blocks/layer_input.h"
#include "model/conventions.h"
#include "model/families/common/llama.h"

namespace tare {
namespace {

// transformers 5 saves what differs in a layer under its number, with zeros in front. Earlier configs have two keys.
Heads read_layer_heads(const Field& config, int64_t layer, bool sliding) {
  Field size = config["head_dim"];
  Field keys = config["num_key_value_heads"];
  if (config["per_layer_config"].present()) {
    for (const auto& [number, own] : config["per_layer_config"].members()) {
      if (!is_number(number) || number.size() > 9) own.fail("this key is not a layer's number", "remove it");
      if (std::stoll(number) != layer) continue;
      for (const auto& [key, value] : own.members()) {
        if (key != "head_dim" && key != "num_key_value_heads")
          value.fail("tare cannot set this for one layer", "use a model that does not");
      }
      size = own["head_dim"].or_else(size);
      keys = own["num_key_value_heads"].or_else(keys);
    }
  } else if (!sliding) {
    size = config["global_head_dim"];
    if (config["attention_k_eq_v"].boolean_or(false)) keys = config["num_global_key_value_heads"].or_else(keys);
  }
  const int64_t queries = dimension(config["num_attention_heads"]);
  if (queries % dimension(keys) != 0) keys.fail_type("a divisor of num_attention_heads");
  return {queries, dimension(keys), dimension(size, kMaxHeadSize)};
}

Attention read_attention(const Field& config, int64_t layer, bool sliding) {
  const Norm norm = rms_norm(config);
  const bool bias = config["attention_bias"].boolean_or(false);
  return {.heads = read_layer_heads(config, layer, sliding),
          .window = sliding ? config["sliding_window"].count() : 0,
          .scale = 1,
          .input_bias = bias,
          .output_bias = bias,
          .query_norm = norm.named("q_norm"),
          .key_norm = norm.named("k_norm"),
          .value_norm = {.module = "v_norm", .epsilon = norm.epsilon, .gain = false},
          .keys_as_values = !sliding && config["attention_k_eq_v"].boolean_or(false)};
}

std::vector<Attention> read_attentions(const Field& config) {
  const int64_t count = dimension(config["num_hidden_layers"], kMaxLayers);
  std::vector<Attention> all;
  for (int64_t layer = 0; layer < count; ++layer) {
    const bool sliding = is_sliding(config, layer, (layer + 1) % 6 != 0) && layer + 1 < count;
    Attention own = read_attention(config, layer, sliding);
    const auto alike = std::ranges::find_if(
        all, [&](const Attention& other) { return other.window == own.window && other.heads.size == own.heads.size; });
    own.rope = alike != all.end() ? alike->rope
                                  : read_rope(config, own.heads.size, sliding ? "sliding_attention" : "full_attention");
    all.push_back(std::move(own));
  }
  return all;
}

// Each of the last layers reads the cache of the latest layer of its kind before them. Returns the number of side
// channels in use.
int64_t share_caches(const Field& shared, std::span<Attention> all, int64_t first_side_column) {
  const int64_t count = shared.integer_or(0) != 0 ? dimension(shared, std::ssize(all)) : 0;
  const auto lenders = all.first(all.size() - count) | std::views::reverse;
  for (Attention& borrower : all.last(count)) {
    const auto lender = std::ranges::find(lenders, borrower.window, &Attention::window);
    if (lender == lenders.end() || lender->heads.keys != borrower.heads.keys ||
        lender->heads.size != borrower.heads.size) {
      shared.fail("one of these layers has no earlier one of its kind to share with", "check it against layer_types");
    }
    if (lender->cache_use != CacheUse::kLent) {
      lender->cache_use = CacheUse::kLent;
      lender->first_side_column = first_side_column;
      first_side_column += 2 * lender->heads.keys * lender->heads.size;
    }
    borrower.cache_use = CacheUse::kBorrowed;
    borrower.first_side_column = lender->first_side_column;
    borrower.buffers = {"k_proj.weight", "v_proj.weight", "k_proj.bias", "v_proj.bias", "k_norm.weight"};
  }
  return first_side_column;
}

Branch experts_branch(const Field& config) {
  const int64_t count = dimension(config["num_experts"], kMaxExperts);
  const Experts experts{
      .count = count,
      .expert = {.width = dimension(config["moe_intermediate_size"].or_else(config["expert_intermediate_size"])),
                 .activation = read_activation(config["hidden_activation"])},
      .routing = {.chosen = dimension(config["top_k_experts"], count), .renormalize = true},
      .router_module = "router.proj",
      .scaled_router = true,
      .input_gain = "pre_feedforward_layernorm_2",
      .sums_into_side = true};
  return {.norm = {.module = "router.norm", .epsilon = rms_norm(config).epsilon, .gain = false},
          .block = {"", experts}};
}

LayerInput read_layer_input(const Field& config, int64_t layer) {
  const int64_t layers = dimension(config["num_hidden_layers"]);
  return {.layer = layer,
          .layers = layers,
          .size = dimension(config["hidden_size_per_layer_input"], kMaxDimension / layers),
          .vocabulary = dimension(config["vocab_size"]),
          .own_vocabulary = dimension(config["vocab_size_per_layer_input"]),
          .activation = read_activation(config["hidden_activation"]),
          .norm = rms_norm(config).named("per_layer_projection_norm")};
}

bool has_experts(const Field& config) { return config["enable_moe_block"].boolean_or(false); }
bool has_layer_inputs(const Field& config) { return config["hidden_size_per_layer_input"].integer_or(0) != 0; }

Layer read_layer(const Field& config, int64_t index, const Attention& attention) {
  const Norm norm = rms_norm(config);
  Layer layer{Branch{.norm = norm.named("input_layernorm"),
                     .block = {"self_attn", attention},
                     .output_norm = norm.named("post_attention_layernorm")}};
  const bool doubled = attention.cache_use == CacheUse::kBorrowed && config["use_double_wide_mlp"].boolean_or(false);
  const Mlp mlp{.width = dimension(config["intermediate_size"]) * (doubled ? 2 : 1),
                .activation = read_activation(config["hidden_activation"])};
  Block block("mlp", mlp);
  if (has_experts(config)) {
    layer.push_back(experts_branch(config));
    block = {"", MlpBesideExperts{mlp, norm.named("post_feedforward_layernorm_1"),
                                  norm.named("post_feedforward_layernorm_2")}};
  }
  layer.push_back({.norm = norm.named("pre_feedforward_layernorm"),
                   .block = block,
                   .output_norm = norm.named("post_feedforward_layernorm")});
  if (has_layer_inputs(config)) {
    layer.push_back(
        {.block = {"", read_layer_input(config, index)}, .output_norm = norm.named("post_per_layer_input_norm")});
  }
  layer.back().sum_gain = "layer_scalar";
  return layer;
}

}  // namespace

Model gemma4_model(const Field& config) {
  require_usual(config["use_bidirectional_attention"], {"vision", false});
  std::vector<Attention> attentions = read_attentions(config);
  const int64_t side_width = share_caches(config["num_kv_shared_layers"], attentions,
                                          has_experts(config) ? dimension(config["hidden_size"]) : 0);
  Model model = llama_model(config, rms_norm(config),
                            [&](int64_t index) { return read_layer(config, index, attentions[index]); });
  model.embedding_scale = std::sqrt(model.width);
  model.logit_cap = positive_or(config["final_logit_softcapping"], 0);
  model.side_width = side_width;
  if (has_layer_inputs(config))
    model.declare_shared = std::bind_front(&LayerInput::declare_shared, read_layer_input(config, 0));
  return model;
}

Model gemma4_multimodal_model(const Field& config, std::string_view usual_type) {
  Model model = llava_model(config, usual_type, {});
  model.prefix = "model.language_model";
  model.head_module = "lm_head";
  for (const std::string module : {"vision_tower", "vision_embedder", "embed_vision", "audio_tower", "embed_audio"}) {
    model.towers.push_back("model." + module);
  }
  return model;
}

}  // namespace tare
