// What SGLang loads.
#include <algorithm>

#include "engines/engine.h"

namespace tare {
namespace {

bool loads(const Use& use, const Usage& usage) {
  const Layout* layout = usage.layout;
  const Format& weights = use.scheme.weights;
  const bool suits_marlin = weights.block == 32 || weights.block == 64 || weights.block == 128;
  if (usage.restated || layout == &compressed_tensors_layout()) {
    return !use.is_expert() && weights.element == kE4M3 && weights.block <= 0 && use.variant.empty();
  }
  if (layout == &modelopt_layout()) return !(use.biased && use.is_expert()) && use.is({"FP8", "NVFP4"});
  if (layout == &fp8_layout()) return !use.is_ragged() && use.role != Role::kHead;
  if (layout == &mxfp4_layout()) return !usage.has_float_experts();
  if (usage.is({"llama4_text"}) && use.is_qkv()) return false;
  if (layout == &awq_layout()) return use.variant.empty() && !use.pre_scaled && use.role != Role::kHead && suits_marlin;
  return layout == &gptq_layout() && !weights.zero_point && !weights.shuffled &&
         (suits_marlin || weights.block == kWholeRow);
}

Verdict judge_use(const Use& use, const Usage& usage) {
  const Format& weights = use.scheme.weights;
  if (usage.is({"llama4_text"}) && use.is_qkv() && weights.element == kE4M3 && weights.block != 0 &&
      weights.block_rows == 1) {
    return misreads("it reorders the rows of Llama 4's queries and keys, but not their scales", "self_attn.qkv_proj");
  }
  return loads(use, usage) ? Verdict() : refuses("it has no loader for " + describe(use.scheme) + " here");
}

bool takes_cache(const Usage& usage) {
  return usage.cache == nullptr || (usage.cache->format == kFp8 && usage.layout != &compressed_tensors_layout());
}

class Sglang final : public Engine {
 public:
  std::string_view name() const override { return "sglang"; }
  std::string_view title() const override { return "SGLang"; }
  std::string_view version() const override { return "1.0.1"; }

  Verdict judge_family(const Usage& usage) const override {
    const auto is_projection = [](const Use& use) { return use.name.starts_with("linear_"); };
    if (usage.is({"mpt", "phi4_multimodal", "gpt2", "opt"}) || usage.family == "llama4_text" ||
        std::ranges::any_of(usage.uses, is_projection) || std::ranges::any_of(usage.floats, is_projection)) {
      return refuses("it has no code for this model's family");
    }
    return {};
  }

  Verdict judge(const Usage& usage, const Gpu& /*gpu*/, int /*ranks*/) const override {
    Verdict verdict;
    if (!takes_cache(usage)) verdict = refuses("it has no such KV cache in this layout");
    for (const Use& use : usage.uses) verdict &= judge_use(use, usage);
    return verdict;
  }

  const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const override {
    const std::string* named = list.as_layout_reads(unit);
    if (named != nullptr || !list.is_of(modelopt_layout()) ||
        (unit.role != Role::kLatentAttention && unit.role != Role::kAbsorbed)) {
      return named;
    }
    // It takes a latent attention's projection to be excluded in every layer.
    return ExclusionList::of_any_member(unit, [&](const std::string& name) {
      const std::string leaf = leaf_of(name);
      return leaf.starts_with("q_a") || leaf.starts_with("q_b") || leaf.starts_with("kv_") ? list.by_leaf(leaf)
                                                                                           : nullptr;
    });
  }

  // It never goes by the tensors.
  bool expects_codes(const ExclusionList& list, const EngineModule& unit) const override {
    const bool is_linear = unit.role != Role::kRouter && unit.role != Role::kHead && unit.role != Role::kEmbedding;
    return list.expects_codes(unit) || (is_linear && !list.is_of(mxfp4_layout()));
  }

  std::string_view serve_command() const override { return "sglang serve --model-path"; }
  std::string serve_options(const Usage& usage, const Gpu* /*gpu*/, int ranks) const override {
    const bool has_fp8_cache = usage.cache != nullptr && usage.cache->format == kFp8;
    return (ranks > 1 ? " --tp-size " + std::to_string(ranks) : "") +
           (has_fp8_cache ? " --kv-cache-dtype fp8_e4m3" : "");
  }
};

}  // namespace

const Engine& sglang() {
  static const Sglang kEngine;
  return kEngine;
}

}  // namespace tare
