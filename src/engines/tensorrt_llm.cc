// What TensorRT-LLM loads.
#include <algorithm>

#include "engines/engine.h"

namespace tare {
namespace {

// Only its dense layers are known to do without W4A8_MXFP4_FP8's input scale.
bool loads_modelopt(const Use& use) {
  if (!use.is_expert()) {
    return use.is({"FP8", "NVFP4", "NVFP4_AWQ", "FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES", "W4A16", "W4A16_AWQ",
                   "W4A8_AWQ", "W4A8_MXFP4_FP8", "W4A8_MXFP4_MXFP8"});
  }
  return use.is({"FP8", "NVFP4"}) || (!use.stacked && use.is({"W4A8_AWQ", "W4A16_MXFP4", "W4A8_MXFP4_MXFP8"}));
}

bool loads(const Use& use, const Usage& usage) {
  if (usage.layout == &modelopt_layout()) return loads_modelopt(use);
  if (usage.layout == &mxfp4_layout()) return !usage.has_float_experts();
  return usage.layout == &fp8_layout() && use.scheme.weights.block != 0 && !use.is_ragged() && use.role != Role::kHead;
}

Verdict judge_use(const Use& use, const Usage& usage) {
  if (usage.layout == &modelopt_layout() && use.biased && use.stacked && use.scheme.weights.element.bits == 8) {
    return misreads("it takes GPT-OSS's 8-bit codes for BF16 weights, and drops their scales");
  }
  return loads(use, usage) ? Verdict() : refuses("it has no loader for " + describe(use.scheme) + " here");
}

// Only its legacy checkpoints, which are another layout, have an INT8 cache.
bool takes_cache(const Usage& usage) {
  return usage.cache == nullptr || (usage.layout == &modelopt_layout() && !usage.cache->format.element.integer);
}

class TensorRtLlm final : public Engine {
 public:
  std::string_view name() const override { return "trtllm"; }
  std::string_view title() const override { return "TensorRT-LLM"; }
  std::string_view version() const override { return "1.4"; }

  Verdict judge_family(const Usage& usage) const override {
    if (usage.is({"mpt", "phi4_multimodal", "gpt2", "opt"}) || usage.family == "llama4_text") {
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

  // It refuses a scheme's name in small letters, which vLLM and tare take.
  void bar(Safeguards& safeguards) const override { safeguards.lowers_algo = true; }

  // It prefers hf_quant_config.json, as tare does.
  const Declaration& follows(std::span<const Declaration> declarations) const override { return declarations[0]; }

  const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const override {
    if (!list.is_of(modelopt_layout())) return list.as_layout_reads(unit);
    const auto matches = [&](const std::string& name) {
      return ExclusionList::either(ExclusionList::either(list.by_glob(name), list.by_ancestor(name)),
                                   list.by_pattern(name, true));
    };
    return ExclusionList::either(matches(unit.name),
                                 unit.role == Role::kExpert ? nullptr : ExclusionList::of_any_member(unit, matches));
  }

  std::string_view serve_command() const override { return "trtllm-serve"; }
  std::string serve_options(const Usage& /*usage*/, const Gpu* /*gpu*/, int ranks) const override {
    return ranks > 1 ? " --tp_size " + std::to_string(ranks) : "";
  }
};

}  // namespace

const Engine& tensorrt_llm() {
  static const TensorRtLlm kEngine;
  return kEngine;
}

}  // namespace tare
