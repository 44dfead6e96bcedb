// Gives the keys that each kind of block has in every architecture.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/lists.h"
#include "gguf/rope_keys.h"
#include "model/blocks/after_experts.h"
#include "model/blocks/attention.h"
#include "model/blocks/delta_attention.h"
#include "model/blocks/delta_net.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mamba.h"
#include "model/blocks/short_convolution.h"

namespace tare {
namespace {

// Returns one count if all layers have the same, and otherwise a list.
template <class Count>
Json per_layer(const Model& model, const Count& count) {
  const std::vector<int64_t> counts = mapped<int64_t>(model.layers, count);
  return std::ranges::min(counts) == std::ranges::max(counts) ? Json(counts[0]) : Json(counts);
}

int64_t mlp_width_in(const Model& model, const Layer& layer) {
  if (const auto* beside = block_in<MlpBesideExperts>(layer)) return beside->mlp.width;
  if (const auto* mlp = block_in<Mlp>(layer)) return mlp->width;
  const auto* experts = block_in<Experts>(layer);
  if (experts == nullptr) return 0;
  // Architectures with dense layers and experts take the first layer's width for all dense ones.
  const auto* dense = block_in<Mlp>(model);
  return dense != nullptr ? dense->width : experts->expert.width;
}

int64_t key_heads_in(const Layer& layer) {
  if (const auto* attention = block_in<Attention>(layer)) return attention->heads.keys;
  return block_in<LatentAttention>(layer) != nullptr ? 1 : 0;
}

// Returns the longest sequence in which what llama.cpp ignores changes nothing.
int64_t exact_context(const GgufArchitecture& architecture, const Model& model) {
  int64_t context = model.context;
  for (const Layer& layer : model.layers) {
    const auto* attention = block_in<Attention>(layer);
    const auto* latent = block_in<LatentAttention>(layer);
    if (attention != nullptr && attention->window > 0 && architecture.window_period == 0) {
      context = std::min(context, attention->window);
    }
    if (latent != nullptr && latent->indexer) context = std::min(context, latent->indexer->kept);
  }
  return context;
}

void add_query_gain(const QueryGain& gain, const Rope& rope, Json& keys) {
  const auto trained = static_cast<int64_t>(std::min<double>(rope.origin().trained_context, INT32_MAX));
  if (!gain || trained == 0) return;
  keys["attention.temperature_scale"] = std::round(1e6 * (gain(trained) - 1) / std::numbers::ln2) / 1e6;
  keys["attention.temperature_length"] = trained;
}

void add_window_keys(const GgufArchitecture& architecture, const Model& model, Json& keys) {
  const auto slides = [](const Layer& layer) { return block_in<Attention>(layer)->window > 0; };
  const auto sliding = std::ranges::find_if(model.layers, slides);
  if (sliding == model.layers.end()) return;
  keys["attention.sliding_window"] = block_in<Attention>(*sliding)->window;
  keys["rope.freq_base_swa"] = block_in<Attention>(*sliding)->rope.origin().base;
  const int64_t period = std::ranges::find_if_not(model.layers, slides) - model.layers.begin() + 1;
  if (period != std::min(architecture.window_period, std::ssize(model.layers) + 1)) {
    keys["attention.sliding_window_pattern"] = period;
  }
}

void add_attention_keys(const GgufArchitecture& architecture, const Model& model, GgufModel& described) {
  // Where layers differ, the plain keys are those of a layer with RoPE and without a window.
  const Attention* chosen = nullptr;
  const auto rank = [](const Attention* block) { return std::pair(block->rope.origin().base > 0, block->window == 0); };
  for (const Layer& layer : model.layers) {
    const auto* attention = block_in<Attention>(layer);
    if (attention != nullptr && (chosen == nullptr || rank(attention) > rank(chosen))) chosen = attention;
  }
  if (chosen == nullptr) return;
  Json& keys = described.keys;
  keys["attention.head_count"] = chosen->heads.queries;
  keys["attention.key_length"] = chosen->heads.size;
  keys["attention.value_length"] = chosen->heads.size;
  if (chosen->cap != 0) keys["attn_logit_softcapping"] = chosen->cap;
  if (chosen->clip != 0) keys["attention.clamp_kqv"] = chosen->clip;
  if (!chosen->slopes.empty()) keys["attention.max_alibi_bias"] = -std::log2(std::ranges::min(chosen->slopes));
  if (rank(chosen).first) add_rope(architecture, chosen->rope, exact_context(architecture, model), 0, described);
  add_query_gain(chosen->query_gain, chosen->rope, keys);
  if (architecture.window_period > 0) add_window_keys(architecture, model, keys);
}

// llama.cpp attends over the compressed vectors, as one KV head.
void add_latent_keys(const GgufArchitecture& architecture, const LatentAttention& block, int64_t context,
                     GgufModel& described) {
  Json& keys = described.keys;
  const int64_t key_size = block.plain_size + block.rotary_size;
  keys.update(Json{{"attention.head_count", block.heads},
                   {"attention.key_length", block.latent_rank + block.rotary_size},
                   {"attention.value_length", block.latent_rank},
                   {"attention.key_length_mla", key_size},
                   {"attention.value_length_mla", block.value_size},
                   {"attention.q_lora_rank", block.query_rank},
                   {"attention.kv_lora_rank", block.latent_rank},
                   {"rope.dimension_count", block.rotary_size}});
  if (block.rope.origin().base > 0) {
    add_rope(architecture, block.rope, context, block.scale * std::sqrt(key_size), described);
  }
  add_query_gain(block.query_gain, block.rope, keys);
  if (!block.indexer) return;
  keys.update(Json{{"attention.indexer.head_count", block.indexer->heads},
                   {"attention.indexer.key_length", block.indexer->size},
                   {"attention.indexer.top_k", block.indexer->kept}});
}

void add_expert_keys(const Experts& block, Json& keys) {
  const Routing& routing = block.routing;
  keys.update(Json{{"expert_count", block.count},
                   {"expert_used_count", routing.chosen},
                   {"expert_feed_forward_length", block.expert.width},
                   {"expert_gating_func", routing.scoring == Scoring::kSigmoid ? 2 : 1},
                   {"expert_weights_norm", routing.renormalize},
                   {"expert_weights_scale", routing.scale},
                   {"expert_shared_count", block.shared ? block.shared->width / block.expert.width : 0}});
  if (block.shared) keys["expert_shared_feed_forward_length"] = block.shared->width;
  if (block.latent_width > 0) keys["moe_latent_size"] = block.latent_width;
  if (routing.open_groups == routing.groups) return;
  keys["expert_group_count"] = routing.groups;
  keys["expert_group_used_count"] = routing.open_groups;
}

void add_recurrent_keys(const Model& model, Json& keys) {
  const auto add = [&](int64_t taps, int64_t heads, int64_t head_size, int64_t groups, int64_t state_size) {
    keys.update(Json{{"ssm.conv_kernel", taps},
                     {"ssm.time_step_rank", heads},
                     {"ssm.inner_size", heads * head_size},
                     {"ssm.group_count", groups},
                     {"ssm.state_size", state_size}});
  };
  if (const auto* mamba = block_in<Mamba>(model)) {
    add(mamba->taps, mamba->heads, mamba->head_size, mamba->groups, mamba->state_size);
  }
  if (const auto* delta = block_in<DeltaNet>(model)) {
    add(delta->taps, delta->value_heads, delta->value_size, delta->key_heads, delta->key_size);
    keys["full_attention_interval"] = first_layer_with<Attention>(model) + 1;
  }
  if (const auto* delta = block_in<DeltaAttention>(model)) {
    keys.update(Json{{"ssm.conv_kernel", delta->taps}, {"kda.head_dim", delta->size}});
  }
  if (const auto* convolution = block_in<ShortConvolution>(model)) keys["shortconv.l_cache"] = convolution->taps;
}

}  // namespace

void add_gguf_keys(const GgufArchitecture& architecture, const Model& model, GgufModel& described) {
  Json& keys = described.keys;
  const int64_t context = exact_context(architecture, model);
  keys = {{"block_count", model.layers.size()},
          {"context_length", context},
          {"embedding_length", model.width},
          {"feed_forward_length", per_layer(model, [&](const Layer& layer) { return mlp_width_in(model, layer); })},
          {"attention.head_count_kv", per_layer(model, key_heads_in)}};
  const Norm& norm = model.final_norm;
  keys[norm.centred ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon"] = norm.epsilon;
  if (model.logit_cap != 0) keys["final_logit_softcapping"] = model.logit_cap;
  if (model.deep_layers() > 0) keys["n_deepstack_layers"] = model.deep_layers();
  add_attention_keys(architecture, model, described);
  if (const auto* latent = block_in<LatentAttention>(model)) add_latent_keys(architecture, *latent, context, described);
  if (const auto* experts = block_in<Experts>(model)) {
    add_expert_keys(*experts, keys);
    keys["leading_dense_block_count"] = first_layer_with<Experts>(model);
  }
  add_recurrent_keys(model, keys);
}

}  // namespace tare
