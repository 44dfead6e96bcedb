// Compares what two models compute with the same tensors.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/lists.h"
#include "gguf/architecture.h"
#include "model/blocks/after_experts.h"
#include "model/blocks/attention.h"
#include "model/blocks/delta_attention.h"
#include "model/blocks/delta_net.h"
#include "model/blocks/experts.h"
#include "model/blocks/latent_attention.h"
#include "model/blocks/mamba.h"

namespace tare {
namespace {

// Lists the settings that a config can change without changing a tensor's shape.
class Settings {
 public:
  explicit Settings(int64_t context) : context_(context) {}

  void add_ends(const Model& model, bool with_scales) {
    add_norm(model.final_norm);
    add("cap on the logits", model.logit_cap);
    if (!with_scales) return;
    add("scale of the embedding", model.embedding_scale);
    add("scale of the logits", model.logit_scale);
  }

  void add_layer(const Layer& layer) {
    for (const Branch& branch : layer) {
      add_norm(branch.norm);
      add_norm(branch.output_norm);
      add_if_any<Attention, LatentAttention, Mlp, MlpBesideExperts, Experts, Mamba, DeltaNet, DeltaAttention>(
          branch.block);
    }
  }

  // Returns the name of the first that differs, or "".
  std::string_view first_unlike(const Settings& other) const {
    const auto is_near = [](double one, double two) { return std::abs(one - two) <= (1e-5 * std::abs(one)) + 1e-20; };
    const auto [own, theirs] = std::ranges::mismatch(all_, other.all_, [&](const Setting& one, const Setting& two) {
      return one.name == two.name && std::ranges::equal(one.values, two.values, is_near);
    });
    if (own != all_.end()) return own->name;
    return theirs != other.all_.end() ? theirs->name : "";
  }

 private:
  struct Setting {
    std::string_view name;
    std::vector<double> values;
  };

  template <class... Values>
  void add(std::string_view name, Values... values) {
    all_.push_back({name, {static_cast<double>(values)...}});
  }

  template <class... Kinds>
  void add_if_any(const Block& block) {
    ((block.as<Kinds>() != nullptr ? add_block(*block.as<Kinds>()) : void()), ...);
  }

  void add_norm(const Norm& norm) {
    if (norm) add("norm", norm.epsilon, norm.centred, norm.gain);
  }

  void add_positions(const Rope& rope, const QueryGain& gain) {
    // Frequencies and gains change only at a trained context.
    const auto trained = static_cast<int64_t>(std::min(rope.origin().trained_context, static_cast<double>(context_)));
    std::vector<double> frequencies;
    std::vector<double> gains;
    for (const int64_t length :
         {int64_t{1}, std::max<int64_t>(trained, 1), std::min(trained + 1, context_), context_}) {
      append(frequencies, rope.frequencies(length));
      gains.push_back(gain ? gain(length - 1) : 1);
    }
    all_.push_back({"RoPE", frequencies});
    add("RoPE", rope.amplitude(), rope.has_adjacent_pairs());
    all_.push_back({"scaling of the queries by position", gains});
  }

  int64_t reach(int64_t window) const { return window > 0 ? std::min(window, context_) : context_; }

  void add_block(const Attention& block) {
    add("attention's heads", block.heads.queries, block.heads.keys, block.heads.size);
    add("sliding window", reach(block.window));
    add("chunked attention", reach(block.chunk));
    add_positions(block.rope, block.query_gain);
    add("attention scale", block.scale != 0 ? block.scale : 1 / std::sqrt(block.heads.size));
    add("limit on the attention's values", block.cap, block.clip);
    all_.push_back({"ALiBi", mapped<double>(block.slopes)});
    add("norm of the queries and keys", block.query_norm.epsilon, block.norm_after_rope);
    add("sharing of the KV cache", block.cache_use);
  }

  void add_block(const LatentAttention& block) {
    add_positions(block.rope, block.query_gain);
    add("attention scale", block.scale);
  }

  void add_block(const Mlp& block) { add("activation", block.activation, block.limit); }
  void add_block(const MlpBesideExperts& block) { add_block(block.mlp); }
  void add_block(const DeltaNet& block) { add("activation", block.activation); }
  void add_block(const DeltaAttention& block) { add("activation", block.activation); }

  void add_block(const Experts& block) {
    const Routing& routing = block.routing;
    add("number of experts", block.count, routing.chosen);
    add("weighting of the experts", routing.scoring, routing.renormalize, routing.scale);
    if (routing.open_groups < routing.groups) {
      add("grouping of the experts", routing.groups, routing.open_groups, routing.best_of_group);
    }
    if (block.clipped_gate) return add("activation", block.clipped_gate->slope, block.clipped_gate->limit);
    add_block(block.expert);
  }

  void add_block(const Mamba& block) {
    add("activation", block.activation);
    add("least time step", block.dt_min);
    if (block.norm)
      add("gated norm", block.norm.epsilon, block.norm_before_gate, block.norm_across_groups && block.groups > 1);
  }

  int64_t context_;
  std::vector<Setting> all_;
};

}  // namespace

std::string first_difference(const GgufArchitecture& architecture, const Model& source, const Model& restored) {
  const auto compare = [&](const auto& add) {
    Settings own(restored.context);
    Settings theirs(restored.context);
    add(own, source);
    add(theirs, restored);
    return own.first_unlike(theirs);
  };
  for (size_t index = 0; index < source.layers.size(); ++index) {
    const std::string_view name =
        compare([&](Settings& settings, const Model& model) { settings.add_layer(model.layers.at(index)); });
    if (!name.empty()) return fmt::format("{} in layer {}", name, index);
  }
  return std::string(compare([&](Settings& settings, const Model& model) {
    settings.add_ends(model, !architecture.has(GgufArchitecture::kFoldsScales));
  }));
}

}  // namespace tare
