#include "gguf/stored_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/lists.h"
#include "model/config.h"

namespace tare {

StoredModel::StoredModel(const GgufArchitecture& architecture, const GgufFiles& files)
    : architecture_(architecture), keys_(files.keys) {
  for (const GgufTensor& tensor : files.tensors) tensors_.emplace(tensor.name, Tensor{&tensor.shape, &tensor, nullptr});
  begin_config();
}

StoredModel::StoredModel(const GgufArchitecture& architecture, const GgufModel& described, const std::string& file)
    : architecture_(architecture), keys_(described.keys, file) {
  for (const GgufEntry& entry : described.entries) {
    tensors_.emplace(entry.name, Tensor{&entry.shape, nullptr, &entry.constant});
  }
  begin_config();
}

void StoredModel::begin_config() {
  const Shape* embedding = find("token_embd.weight");
  if (embedding == nullptr || embedding->size() != 2) {
    throw Error({.file = keys_.file(),
                 .place = "token_embd.weight",
                 .cause = "this matrix is missing",
                 .remedy = "give a whole model, and not an adapter or a vocabulary"});
  }
  if (!key("attention.causal").boolean_or(true)) refuse("attention.causal", "it is an encoder");
  set("vocab_size", embedding->front());
  set("hidden_size", width());
  set("num_hidden_layers", layers());
  set("max_position_embeddings", context());
  set("num_attention_heads", heads());
  set("num_key_value_heads", std::max<int64_t>(std::ranges::max(key_heads()), 1));
  set("head_dim", head_size());
  set("intermediate_size", std::max<int64_t>(mlp_width(), 1));
  set("tie_word_embeddings", architecture_.has(GgufArchitecture::kTiedHead) || find("output.weight") == nullptr);
  set("attention_bias", has_in_layers("attn_q.bias") || has_in_layers("attn_qkv.bias"));
  set("mlp_bias", has_in_layers("ffn_up.bias"));
  set("rms_norm_eps", positive(key("attention.layer_norm_rms_epsilon").or_else(key("attention.layer_norm_epsilon"))));
}

Field StoredModel::key(std::string_view name) const { return keys_[fmt::format("{}.{}", architecture_.name, name)]; }

std::vector<int64_t> StoredModel::layer_counts(std::string_view name, int64_t fallback) const {
  const Field given = key(name);
  const auto count = [&](const Field& field) { return field.integer_or(0) != 0 ? dimension(field) : 0; };
  std::vector<int64_t> counts(layers(), fallback);
  for (int64_t layer = 0; given.present() && layer < std::ssize(counts); ++layer) {
    counts[layer] = count(given.json().is_array() ? layer_entry(given, layer) : given);
  }
  return counts;
}

int64_t StoredModel::layers() const {
  const int64_t blocks = dimension(key("block_count"), kMaxLayers);
  const Field drafts = key("nextn_predict_layers");
  return blocks - (drafts.integer_or(0) != 0 ? dimension(drafts, blocks - 1) : 0);
}

int64_t StoredModel::width() const { return dimension(key("embedding_length")); }

int64_t StoredModel::context() const { return key("context_length").count(); }

int64_t StoredModel::heads() const {
  // llama.cpp sizes the heads by the first layer.
  const int64_t count = layer_counts("attention.head_count")[0];
  if (count == 0) key("attention.head_count").fail_type("at least 1 in the first layer");
  return count;
}

int64_t StoredModel::head_size() const {
  const Field size = key("attention.key_length");
  if (size.present()) return dimension(size, kMaxHeadSize);
  if (width() < heads() || width() / heads() > kMaxHeadSize) size.fail_type("the size of a head");
  return width() / heads();
}

int64_t StoredModel::mlp_width() const { return std::ranges::max(layer_counts("feed_forward_length")); }

const Shape* StoredModel::find(const std::string& tensor) const {
  const auto found = tensors_.find(tensor);
  return found != tensors_.end() ? found->second.shape : nullptr;
}

bool StoredModel::has_in_layers(std::string_view tensor) const {
  for (int64_t layer = layers() - 1; layer >= 0; --layer) {
    if (find(fmt::format("blk.{}.{}", layer, tensor)) != nullptr) return true;
  }
  return false;
}

std::vector<float> StoredModel::constant(const std::string& tensor, int64_t count) const {
  const auto found = tensors_.find(tensor);
  if (found != tensors_.end() && found->second.constant != nullptr) return *found->second.constant;
  const GgufTensor* stored = found != tensors_.end() ? found->second.stored : nullptr;
  std::vector<float> values(count);
  if (stored != nullptr && stored->type == find_ggml_type("F32") && stored->shape == Shape{count}) {
    File::open(stored->file).read(stored->offset, std::as_writable_bytes(std::span(values)));
  }
  if (std::ranges::all_of(values, [](float value) { return value > 0 && std::isfinite(value); })) return values;
  throw Error({.file = keys_.file(),
               .place = tensor,
               .cause = fmt::format("it should be {} positive numbers in F32", count),
               .remedy = "get the file again"});
}

void StoredModel::take(std::string_view name, std::string_view from) { set(name, dimension(key(from))); }

void StoredModel::set_family(std::string_view type, std::string_view model_class) {
  set("model_type", type);
  set("architectures", JsonArray{fmt::format("{}ForCausalLM", model_class)});
}

void StoredModel::set_layer_types(std::string_view local, const std::function<bool(int64_t layer)>& is_local) {
  JsonArray types(layers());
  for (int64_t layer = 0; Json& type : types) type = is_local(layer++) ? local : "full_attention";
  set("layer_types", std::move(types));
}

void StoredModel::set_windows(int64_t window) {
  // llama.cpp ignores a pattern that is a list.
  const Field pattern = key("attention.sliding_window_pattern");
  const int64_t usual = architecture_.window_period;
  const int64_t period = pattern.json().is_array() ? usual : pattern.integer_or(usual);
  set("sliding_window", window > 0 ? Json(window) : Json());
  set_layer_types("sliding_attention",
                  [&](int64_t layer) { return window > 0 && (period <= 0 || (layer + 1) % period != 0); });
}

void StoredModel::refuse(std::string_view name, const std::string& cause) const {
  key(name).fail(cause, "use another model");
}

void read_as_llama(StoredModel& stored) {
  if (stored.has_in_layers("attn_output.bias") || stored.config()["attention_bias"] == false) {
    stored.set_family("llama", "Llama");
  } else {
    stored.set_family("qwen2", "Qwen2");
  }
}

void read_expert_sizes(StoredModel& stored, std::string_view count) {
  const int64_t experts = dimension(stored.key("expert_count"), kMaxExperts);
  const int64_t chosen = dimension(stored.key("expert_used_count"), experts);
  const Field width = stored.key("expert_feed_forward_length");
  const Field shared_width = stored.key("expert_shared_feed_forward_length");
  stored.set(count, experts);
  stored.set("num_experts_per_tok", chosen);
  stored.set("moe_intermediate_size", width.integer_or(0) != 0 ? dimension(width) : stored.mlp_width() / chosen);
  stored.set("shared_expert_intermediate_size",
             shared_width.integer_or(0) != 0 ? dimension(shared_width) : stored.mlp_width());
}

void read_grouped_experts(StoredModel& stored) {
  read_expert_sizes(stored, "n_routed_experts");
  const bool is_grouped = stored.key("expert_group_count").integer_or(0) > 1;
  const Field scale = stored.key("expert_weights_scale");
  stored.set("n_group", is_grouped ? dimension(stored.key("expert_group_count")) : 1);
  stored.set("topk_group", is_grouped ? dimension(stored.key("expert_group_used_count")) : 1);
  stored.set("n_shared_experts", std::max<int64_t>(stored.key("expert_shared_count").integer_or(1), 1));
  stored.set("first_k_dense_replace", stored.key("leading_dense_block_count").integer_or(0));
  stored.set("norm_topk_prob", stored.key("expert_weights_norm").boolean_or(false));
  stored.set("routed_scaling_factor", scale.number_or(0) != 0 ? positive(scale) : 1);
}

bool has_sigmoid_scores(const StoredModel& stored, bool is_usual) {
  const Field function = stored.key("expert_gating_func");
  return function.integer_or(0) != 0 ? dimension(function, 2) == 2 : is_usual;
}

void require_sigmoid_scores(const StoredModel& stored) {
  if (!has_sigmoid_scores(stored, true))
    stored.refuse("expert_gating_func", "tare runs this family only with sigmoids");
}

void read_query_gain(StoredModel& stored, int64_t trained_context) {
  Json& rope = stored.config()["rope_parameters"];
  if (rope.value("original_max_position_embeddings", trained_context) != trained_context) {
    stored.refuse("attention.temperature_length", "it is not the RoPE's original context");
  }
  rope["original_max_position_embeddings"] = trained_context;
  rope["llama_4_scaling_beta"] = positive(stored.key("attention.temperature_scale"));
}

void read_latent_attention(StoredModel& stored) {
  // llama.cpp also takes this epsilon for the compressed vectors, which have 1e-6 in transformers.
  if (stored.config()["rms_norm_eps"] > 1.5e-5) {
    stored.refuse("attention.layer_norm_rms_epsilon", "it is too far from the 1e-6 of the compressed vectors' norms");
  }
  // Older files have the heads' sizes under the plain keys.
  const auto size_of = [&](const std::string& name) {
    return dimension(stored.key(name + "_mla").or_else(stored.key(name)), kMaxHeadSize);
  };
  const int64_t key_size = size_of("attention.key_length");
  const int64_t rotary_size = dimension(stored.key("rope.dimension_count"), key_size - 1);
  const Field query_rank = stored.key("attention.q_lora_rank");
  stored.config().erase("head_dim");
  stored.set("num_key_value_heads", stored.heads());
  stored.set("attention_bias", false);
  stored.take("kv_lora_rank", "attention.kv_lora_rank");
  stored.set("q_lora_rank", query_rank.integer_or(0) != 0 ? Json(dimension(query_rank)) : Json());
  stored.set("qk_rope_head_dim", rotary_size);
  stored.set("qk_nope_head_dim", key_size - rotary_size);
  stored.set("v_head_dim", size_of("attention.value_length"));
}

}  // namespace tare
