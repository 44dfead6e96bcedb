#include "layouts/safeguards.h"

#include <algorithm>
#include <functional>

namespace tare {
namespace {

// transformers alone reads this key, as the name of the weights' file, and stops with its value if that is none.
constexpr const char* kWeightsKey = "transformers_weights";
constexpr const char* kRefusal =
    "none, since transformers would misread these quantized weights; `tare inspect` names the engines that run them";

// SGLang reorders the rows of Llama 4's queries and keys, but not the scales that go with those rows. It refuses
// 4-bit codes, which do not have the shape that it expects.
bool loses_row_scales(const Use& use) {
  const Format& weights = use.scheme.weights;
  return use.reordered && weights.element == kE4M3 && weights.block != 0 && weights.block_rows == 1;
}

// vLLM reorders those rows too, but only in the tensors that it knows by name.
bool stays_in_order_in_vllm(const Layout& layout, Usage usage) {
  if ((layout.engines(usage) & kVllm) != 0) return false;
  return std::erase_if(usage.uses, std::mem_fn(&Use::reordered)) > 0 && (layout.engines(usage) & kVllm) != 0;
}

// Per-tensor FP8 has the same tensors in both layouts, and TensorRT-LLM alone prefers hf_quant_config.json.
bool can_restate(const Plan& plan, const Usage& usage, const Model& model) {
  constexpr Engines kReaders = kVllm | kSglang | kTransformers;
  return plan.schemes.size() == 1 && plan.schemes[0].name == "FP8" && (model.engines & kTransformers) != 0 &&
         (compressed_tensors_layout().engines(usage) & kReaders) == kReaders;
}

// Without an FP8 GPU, transformers decodes tiles whose size it takes from the number of scales. That is wrong for
// a partial tile, and fails only if the number does not divide the matrix.
bool has_misread_tiles(const Plan& plan) {
  return std::ranges::any_of(plan.decisions, [](const Decision& decision) {
    if (decision.scheme == nullptr || !decision.matrix || decision.scheme->weights.block_rows == 1) return false;
    const int64_t tile = decision.scheme->weights.block;
    const auto divides = [&](int64_t size) { return size % ((size + tile - 1) / tile) == 0; };
    const auto is_uneven = [&](int64_t size) { return size > tile && size % tile != 0; };
    const MatrixSpec& matrix = *decision.matrix;
    return divides(matrix.rows) && divides(matrix.cols) && (is_uneven(matrix.rows) || is_uneven(matrix.cols));
  });
}

}  // namespace

Plan make_safe_plan(Recipe recipe, const Layout& layout, const Checkpoint& source, const Engine* target) {
  // A scale per row has over twice the error of groups, so W4A16 does not get it just because this layout is left.
  for (Setting* setting : recipe.settings()) {
    if (target == nullptr && setting->scheme && setting->leaves_group_size()) {
      setting->scheme->weights.block = kUsualGroupSize;
    }
  }
  Plan plan = make_plan(recipe, layout, source.subject());
  Usage usage = usage_of(plan, source.inventory);
  const bool for_sglang = target == nullptr || target->bit == kSglang;
  if ((for_sglang && std::ranges::any_of(usage.uses, loses_row_scales)) ||
      (target == nullptr && stays_in_order_in_vllm(layout, usage))) {
    recipe.exclude.emplace_back("self_attn.qkv_proj");
    recipe.warnings.emplace_back(
        "q_proj, k_proj and v_proj stay floats, since an engine would misplace their rows or scales; --target or "
        "--layout can quantize them");
    plan = make_plan(recipe, layout, source.subject());
    usage = usage_of(plan, source.inventory);
  }
  if (&layout == &modelopt_layout()) {
    plan.safeguards.lists_fused = plan.schemes.size() > 1;
    // For transformers alone, compressed-tensors itself comes later among the candidates.
    const bool for_others = target == nullptr || target->bit != kTransformers;
    plan.safeguards.restated = for_others && can_restate(plan, usage, source.model);
    bar_misreaders(plan, layout, source.inventory);  // Any other layout gets this with every output.
  }
  return plan;
}

void bar_misreaders(Plan& plan, const Layout& layout, const Inventory& inventory) {
  const Usage usage = usage_of(plan, inventory);
  const bool misreads_tiles = &layout == &fp8_layout() && has_misread_tiles(plan);
  plan.safeguards.barred = layout.misreaders(usage);
  if (misreads_tiles || usage.quirks.skips_experts) plan.safeguards.barred |= kTransformers;
}

void guard_config(const Plan& plan, Json& config) {
  if ((plan.safeguards.barred & kTransformers) != 0) config.set(kWeightsKey, kRefusal);
}

}  // namespace tare
