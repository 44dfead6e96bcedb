// What transformers loads, with the compressed-tensors package.
#include <algorithm>

#include "engines/terms.h"

namespace tare {
namespace transformers_rules {

bool takes_cache_scales(const Usage& usage) {
  return !usage.has_unscaled_cache && usage.cache_scales != CacheScales::kNone && !usage.is({"opt", "mpt", "llama4"});
}

// Whether some member does not divide into the format's tiles. With `may_end_short`, the last one's rows need not.
bool has_partial_tiles(const Use& use, bool may_end_short) {
  const Format& format = use.scheme.weights;
  const auto rows = std::span(use.rows).first(use.rows.size() - (may_end_short && !use.rows.empty() ? 1 : 0));
  const auto is_partial = [&](int64_t size) { return size % format.block_rows != 0; };
  return is_tiled(use) && (use.cols % format.block != 0 || std::ranges::any_of(rows, is_partial));
}

// It quantizes only its Linear modules. Experts it decodes while it stacks them, all by one scheme, and from nothing
// but codes and plain scales.
Verdict judge_compressed_tensors(const Use& use, const Usage& usage) {
  const Format& weights = use.scheme.weights;
  if (use.transposed) return misreads("it decodes only Linear modules, and this model's are Conv1D");
  // A lone linear may be several in one, as Mamba's is, which engines cut apart.
  const bool may_end_short = is_fused(use) || use.role == Role::kLatentAttention || use.role == Role::kHead;
  if (has_partial_tiles(use, may_end_short && !use.is_expert()))
    return misreads("a matrix does not divide into whole tiles");
  if (usage.split_stacks) return {};
  if (usage.has_float_experts()) return misreads("it leaves experts that are excluded at random values");
  if (!use.is_expert()) return {};
  if (usage.is_mixed()) return misreads("it decodes experts only where the whole model has one scheme");
  bool decodes = !use.scheme.inputs && !weights.zero_point && !weights.shuffled;
  if (weights.element == kE4M3) decodes = weights.block == kWholeRow;
  if (weights.element == kE2M1) decodes = !weights.tensor_scale;
  if (decodes && !use.scheme.has_static_inputs() && use.variant.empty()) return {};
  return misreads("it drops scales of experts in " + describe(use.scheme));
}

// Without an FP8 GPU it decodes tiles, whose size it takes from the number of scales. That is wrong for a partial
// tile, and fails only if the number does not divide the matrix.
Verdict judge_partial_tiles(const Use& use) {
  const int64_t tile = use.scheme.weights.block;
  const auto divides = [&](int64_t size) { return size % divide_up(size, tile) == 0; };
  const auto is_uneven = [&](int64_t size) { return size > tile && size % tile != 0; };
  const bool is_silent = std::ranges::any_of(use.rows, [&](int64_t rows) {
    return divides(rows) && divides(use.cols) && (is_uneven(rows) || is_uneven(use.cols));
  });
  return fails(is_silent, "a matrix does not divide into whole tiles");
}

Verdict judge_fp8(const Use& use, const Usage& usage) {
  if (use.transposed) return misreads("it decodes only Linear modules, and this model's are Conv1D");
  if (usage.split_stacks) return misreads("it takes this family's experts only in stacks");
  if (use.scheme.weights.block == 0) return refuses("it takes FP8 in this layout only in tiles");
  if (use.role == Role::kHead) return refuses("it does not decode a quantized head");
  return has_partial_tiles(use, false) ? judge_partial_tiles(use) : Verdict();
}

Verdict judge_layout(const Usage& usage) {
  const Layout* layout = usage.layout;
  if (layout == &plain_layout() || layout == &mxfp4_layout()) return {};
  if (layout == &llm_awq_layout()) return refuses("config.json does not say that it is quantized");
  if (layout == &awq_layout() || layout == &gptq_layout()) {
    return not_known("it needs GPTQModel's kernels for this layout, which tare has not tried");
  }
  // It loads a layout that it does not know as floats, unless packed codes have the wrong shape for that.
  if (is_modelopt(usage))
    return fails(std::ranges::all_of(usage.uses, has_byte_codes), "it does not know the modelopt layout");
  const bool is_fp8 = layout == &fp8_layout();
  if (!is_fp8 && !is_compressed(usage)) return not_known("tare has not tried this layout in it");
  Verdict verdict;
  if (usage.cache != nullptr && (is_fp8 || !takes_cache_scales(usage))) {
    verdict = fails(!is_fp8, "it has no place for these cache scales");
  }
  for (const Use& use : usage.uses) verdict &= is_fp8 ? judge_fp8(use, usage) : judge_compressed_tensors(use, usage);
  return verdict;
}

class Transformers final : public Engine {
 public:
  std::string_view name() const override { return "transformers"; }
  std::string_view title() const override { return "transformers"; }
  std::string_view version() const override { return "5.21"; }

  bool is_server() const override { return false; }

  Verdict judge_family(const Usage& usage) const override {
    return usage.is({"nemotron-nas", "nemotron_nas"}) ? refuses("it has no code for this model's family") : Verdict();
  }

  Verdict judge(const Usage& usage, const Gpu& /*gpu*/, int /*ranks*/) const override {
    if (usage.is({"gemma4", "gemma4_text"}) && usage.has_experts()) {
      return misreads("it takes Gemma 4's experts only in stacks, and servers only one by one");
    }
    if ((usage.is({"mistral4", "qwen3_vl_moe"}) || usage.family.starts_with("granitemoe")) && usage.has_experts()) {
      return misreads("it takes this family's experts only in stacks, and tare writes them one by one");
    }
    if (usage.is({"deepseek_v4", "kimi_linear"}) && !usage.uses.empty() && !is_modelopt(usage)) {
      const std::string reason = "it has other names for the modules that this family excludes";
      return is_compressed(usage) ? misreads(reason) : not_known(reason);
    }
    return judge_layout(usage);
  }

  void force_refusal(Safeguards& safeguards) const override { safeguards.invalid_weights_name = true; }

  // Only compressed-tensors rounds inputs on every GPU. The other layouts are decoded to floats where kernels lack.
  Product product(const Use& use, const Usage& usage, const Gpu& gpu) const override {
    return usage.layout != &fp8_layout() || gpu.capability >= 89 ? Product{use.scheme.inputs} : Product();
  }

  // It has no MTP layers.
  bool builds(const ExclusionList& list, const EngineModule& unit) const override {
    return unit.place != Place::kDraft && list.concerns(unit);
  }

  // The head and this gate are plain Linear modules here, and compressed-tensors quantizes every one.
  bool expects_codes(const ExclusionList& list, const EngineModule& unit) const override {
    const bool is_plain =
        unit.role == Role::kHead || (unit.role == Role::kRouter && leaf_of(unit.name) == "shared_expert_gate");
    return list.expects_codes(unit) || (is_plain && list.is_of(compressed_tensors_layout()));
  }

  std::string_view serve_command() const override { return "transformers serve"; }
  std::string serve_options(const Usage& /*usage*/, const Gpu* /*gpu*/, int /*ranks*/) const override { return ""; }
};

}  // namespace transformers_rules

const Engine& transformers() {
  static const transformers_rules::Transformers kEngine;
  return kEngine;
}

}  // namespace tare
