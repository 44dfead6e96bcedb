// What vLLM loads.
#include <algorithm>

#include "engines/engine.h"

namespace tare {
namespace {

bool suits_marlin(const Format& weights) { return weights.block == 32 || weights.block == 64 || weights.block == 128; }

bool loads_modelopt(const Use& use) {
  if ((use.biased && use.is_expert()) || use.pre_scaled || use.is_ragged()) return false;
  if (use.is({"FP8", "NVFP4"})) return true;
  if (use.is({"MXFP8"})) return !use.stacked;
  return !use.is_expert() && use.is({"W4A16_NVFP4", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES"});
}

bool loads_compressed_tensors(const Use& use) {
  const Format& weights = use.scheme.weights;
  const std::optional<Format>& inputs = use.scheme.inputs;
  const bool expert = use.is_expert();
  if (weights.shuffled || use.is_ragged() || !use.variant.empty()) return false;
  if (weights.element.integer) {
    if (!inputs) return !expert || weights.element == kInt4 || !weights.zero_point;
    return weights.element == kInt8 && inputs->element == kInt8 && weights.block <= 0 && !weights.zero_point &&
           (!expert || !inputs->tensor_scale);
  }
  if (inputs) return inputs->element == weights.element;
  return !expert || (weights.element == kE2M1 && !weights.tensor_scale);
}

bool loads(const Use& use, const Usage& usage) {
  const Layout* layout = usage.layout;
  const Format& weights = use.scheme.weights;
  if (usage.restated || layout == &compressed_tensors_layout()) return loads_compressed_tensors(use);
  if (layout == &modelopt_layout()) return loads_modelopt(use);
  if (layout == &fp8_layout()) {
    // For Mistral 3 it takes weight_scale_inv for the scale of a whole tensor.
    return !use.is_ragged() && use.role != Role::kHead && (weights.block == 0 || !usage.is({"mistral3"}));
  }
  // It expects every layer's experts in this form, whatever the config excludes.
  if (layout == &mxfp4_layout()) return !usage.has_float_experts();
  if (layout == &awq_layout()) {
    return use.variant.empty() && !use.pre_scaled && use.role != Role::kHead &&
           (suits_marlin(weights) || !use.is_expert());
  }
  // It drops g_idx, and the zero points too.
  return layout == &gptq_layout() && !weights.zero_point && !weights.shuffled &&
         (suits_marlin(weights) || weights.block == kWholeRow);
}

Verdict judge_use(const Use& use, const Usage& usage) {
  const Format& weights = use.scheme.weights;
  if (usage.layout == &compressed_tensors_layout() && weights.element == kE2M1 && use.scheme.inputs &&
      use.scheme.inputs->element != kE2M1) {
    return misreads("it would round the inputs of MXFP4 weights to MXFP4 too");
  }
  if (!loads(use, usage)) return refuses("it has no loader for " + describe(use.scheme) + " here");
  const bool has_other_names = usage.layout == &awq_layout() || usage.layout == &gptq_layout() || weights.zero_point ||
                               (weights.block_rows > 1 && usage.layout != &fp8_layout());
  if (usage.is({"llama4_text"}) && use.is_qkv() && has_other_names) {
    return misreads("it reorders Llama 4's queries and keys only in the tensors that it knows by name",
                    "self_attn.qkv_proj");
  }
  return {};
}

bool takes_cache(const Usage& usage) {
  return usage.cache == nullptr || usage.cache->format == kFp8 || usage.cache->format == kNvfp4;
}

class Vllm final : public Engine {
 public:
  std::string_view name() const override { return "vllm"; }
  std::string_view title() const override { return "vLLM"; }
  std::string_view version() const override { return "0.36.0"; }

  Verdict judge_family(const Usage& usage) const override {
    const auto is_projection = [](const Use& use) { return use.name.starts_with("linear_"); };
    // It had MPT until 0.28, and maps the scales of Llama 4's stacked experts only in the multimodal model's loader.
    if (usage.is({"mpt", "phi4_multimodal"}) || usage.family == "llama4_text" ||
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

  // It leaves these towers as floats whatever the exclusions say.
  bool builds(const ExclusionList& list, const EngineModule& unit) const override {
    const bool is_spared =
        unit.place == Place::kTower && unit.quantized == 0 && list.is_of(modelopt_layout()) &&
        (unit.name.find("vision_tower") != std::string::npos || unit.name.find("vision_model") != std::string::npos);
    return !is_spared && list.concerns(unit);
  }

  const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const override {
    if (!list.is_of(fp8_layout())) return list.as_layout_reads(unit);
    if (unit.role == Role::kExpert) return list.holding(unit.name);
    return ExclusionList::either(
        list.exact(unit.name),
        ExclusionList::of_any_member(unit, [&](const std::string& name) { return list.exact(name); }));
  }

  bool expects_codes(const ExclusionList& list, const EngineModule& unit) const override {
    return list.expects_codes(unit) || (unit.role == Role::kHead && list.is_of(modelopt_layout()));
  }

  bool counts_unstored_members() const override { return true; }

  std::string_view serve_command() const override { return "vllm serve"; }
  std::string serve_options(const Usage& usage, const Gpu* /*gpu*/, int ranks) const override {
    // Not every layout's config turns the cache on.
    const bool has_fp8_cache = usage.cache != nullptr && usage.cache->format == kFp8;
    return (ranks > 1 ? " --tensor-parallel-size " + std::to_string(ranks) : "") +
           (has_fp8_cache ? " --kv-cache-dtype fp8" : "");
  }
};

}  // namespace

const Engine& vllm() {
  static const Vllm kEngine;
  return kEngine;
}

}  // namespace tare
