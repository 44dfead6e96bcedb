// What SGLang loads. The rules for NVIDIA's GPUs are held against its own loader by tests/oracles/engine_sweep.py, and
// those for the MI300X are read from its source.
#include <fmt/format.h>

#include <algorithm>

#include "base/lists.h"
#include "engines/sglang_families.h"
#include "engines/terms.h"

namespace tare {
namespace sglang_rules {

constexpr int64_t kHalfTile = 64;

const Format& weights_of(const Use& use) { return use.scheme.weights; }
bool is_integer(const Use& use) { return weights_of(use).element.integer; }
bool is_mxfp8(const Use& use) { return weights_of(use).element == kE4M3 && !is_fp8(use); }

bool is_gemma4(const Usage& usage) { return usage.is({"gemma4_text", "gemma4_unified_text"}); }

// A layer that takes another's keys and values stores only its queries' projection, but is built with all three.
bool has_queries_alone(const Use& use, const Usage& usage) {
  return is_gemma4(usage) && use.is_qkv() && use.name == "q_proj" && use.rows.size() == 1;
}

Verdict no_loader(const Use& use) { return refuses("it has no loader for " + subject_of(use) + " in this layout"); }

// Which schemes each layout's loader has.

Verdict judge_modelopt_mix(const Use& use, const Usage& usage) {
  const auto is_plain_nvfp4 = [](const Use& other) { return other.is({"NVFP4", "W4A16_NVFP4"}); };
  if (std::ranges::none_of(usage.uses, is_plain_nvfp4)) {
    return misreads("it takes any mix without NVFP4 for DeepSeek's own W4A8 format");
  }
  if (use.is({"FP8"}) || is_plain_nvfp4(use)) return {};
  if (weights_of(use).element.bits == 4) return refuses("it has no loader for " + subject_of(use) + " in a mix");
  return misreads("it drops the scales of " + subject_of(use) + " in a mix");
}

Verdict judge_modelopt(const Use& use, const Usage& usage) {
  if (usage.is_mixed()) return judge_modelopt_mix(use, usage);
  if (!use.is({"FP8", "NVFP4", "NVFP4_AWQ", "W4A16_NVFP4", "MXFP8"})) return no_loader(use);
  if (use.is({"MXFP8"}) && use.role == Role::kHead) return misreads("it drops the scales of a head in MXFP8");
  return {};
}

bool is_packed_in_words(const Use& use) {
  return is_integer(use) && (weights_of(use).element == kInt4 || !use.scheme.inputs);
}
// In compressed-tensors these have `weight_packed` in place of `weight`.
bool is_packed(const Use& use) { return is_packed_in_words(use) || weights_of(use).element == kE2M1; }

Verdict judge_compressed_integer_experts(const Use& use, const Usage& usage) {
  const Format& weights = weights_of(use);
  const std::optional<Format>& inputs = use.scheme.inputs;
  if (weights.zero_point) return refuses("it fails on experts' zero points in this layout");
  if (inputs &&
      (weights.element != kInt4 || weights.block != kTile || inputs->element.bits != 8 || inputs->tensor_scale)) {
    return no_loader(use);
  }
  if (!std::ranges::all_of(usage.uses, is_packed_in_words)) {
    return refuses("it takes integer experts only if every quantized layer is packed as they are");
  }
  return {};
}

Verdict judge_compressed_integers(const Use& use, const Usage& usage) {
  const Format& weights = weights_of(use);
  const std::optional<Format>& inputs = use.scheme.inputs;
  if (!inputs && (!suits_marlin(weights) || (weights.zero_point && weights.element == kInt8))) {
    return refuses("its Marlin kernel does not take " + describe(use.scheme));
  }
  if (use.is_expert()) return judge_compressed_integer_experts(use, usage);
  if (!inputs) return {};
  if (weights.element != kInt8 || inputs->element != kInt8 || weights.block > 0 || weights.zero_point) {
    return no_loader(use);
  }
  // It builds these as fused layers even where they are stored as one.
  const bool has_members = is_fused(use) || use.name == "qkv_proj" || use.name == "gate_up_proj" ||
                           use.name == "c_attn" || use.name.starts_with("in_proj");
  if (inputs->tensor_scale && (use.rows.empty() || has_members)) {
    return refuses("it fails on a fused layer's static INT8 input scales");
  }
  return {};
}

Verdict judge_compressed_tensors(const Use& use, const Usage& usage) {
  const std::optional<Format>& inputs = use.scheme.inputs;
  if (!use.variant.empty() || is_mxfp8(use)) return no_loader(use);
  if (is_integer(use)) return judge_compressed_integers(use, usage);
  if (is_mxfp4(use)) {
    if (!use.is_expert() || use.rows.empty() || is_deepseek(usage) || usage.is({"deepseek_v2", "qwen3_5_moe_text"}))
      return {};
    if (!inputs && usage.family.starts_with("granitemoe")) return {};
    return misreads("it reads MXFP4 experts in this layout only for a few families, and skips others");
  }
  if (is_nvfp4(use)) return !inputs || same_grid(*inputs, kNvfp4) ? Verdict() : no_loader(use);
  if (is_tiled(use) && use.role == Role::kHead) return refuses("it takes no head in FP8 tiles");
  const bool loads = inputs ? is_fp8(*inputs) : !use.is_expert() && !is_tiled(use);
  return loads ? Verdict() : no_loader(use);
}

Verdict judge_awq(const Use& use, const Usage& usage, const Gpu& gpu) {
  const Format& weights = weights_of(use);
  if (!use.variant.empty() || use.pre_scaled) return refuses("it reads only AWQ's GEMM packing, with no pre-scale");
  if (use.role == Role::kHead) return misreads("it builds the head as floats in this layout");
  if (suits_marlin(weights) && !is_turing(gpu) && !gpu.is_amd()) {
    return use.is_expert() && weights.block == kWholeRow ? no_loader(use) : Verdict();
  }
  if (!is_turing(gpu) && usage.float_type == DType::kBf16) {
    return refuses("it runs AWQ without Marlin here, which takes no BF16 model");
  }
  if (gpu.is_amd()) return not_known("its AWQ kernels for ROCm were not read");
  return use.is_expert() ? misreads("it runs AWQ without Marlin here, and then builds experts as floats") : Verdict();
}

Verdict judge_scheme(const Use& use, const Usage& usage, const Gpu& gpu) {
  const Format& weights = weights_of(use);
  if (is_compressed(usage)) return judge_compressed_tensors(use, usage);
  if (is_modelopt(usage)) return judge_modelopt(use, usage);
  if (reads_as(usage, awq_layout())) return judge_awq(use, usage, gpu);
  if (reads_as(usage, fp8_layout())) {
    return use.role == Role::kHead ? misreads("it builds the head as floats in this layout") : Verdict();
  }
  if (reads_as(usage, gptq_layout())) {
    if (suits_marlin(weights) && !weights.zero_point) return {};
    return refuses("it runs GPTQ only through Marlin, which does not take " + describe(use.scheme));
  }
  if (reads_as(usage, mxfp4_layout())) return {};
  if (reads_as(usage, llm_awq_layout())) return misreads("config.json does not say that it is quantized");
  return no_loader(use);
}

// What each family's own code does.

// It reorders the rows of `weight` alone, and takes that for floats.
Verdict judge_llama4_queries(const Use& use, const Usage& usage) {
  constexpr const char* kSpare = "self_attn.qkv_proj";
  const auto fits_tile = [](int64_t size) { return size > 0 && kTile % size == 0; };
  if (is_fp8(use) &&
      (weights_of(use).block == 0 || (is_tiled(use) && std::ranges::all_of(usage.head_sizes, fits_tile)))) {
    return {};
  }
  if (is_modelopt(usage) && weights_of(use).element.bits == 4) {
    return refuses("it fails to reorder the rows of Llama 4's packed queries and keys", kSpare);
  }
  return misreads("it reorders the rows of Llama 4's queries and keys only in `weight`", kSpare);
}

Verdict judge_attention(const Use& use, const Usage& usage, int ranks) {
  if (usage.is({"llama4_text"}) && use.is_qkv()) return judge_llama4_queries(use, usage);
  if (use.role == Role::kLatentAttention && is_fused(use)) {
    if (is_compressed(usage) && (weights_of(use).tensor_scale || use.scheme.has_static_inputs())) {
      return refuses("it fails to fuse the tensor scales of q_a_proj and kv_a_proj_with_mqa in this layout", use.name);
    }
    if (use.unequal_scales)
      return misreads("it takes the scale of q_a_proj for kv_a_proj_with_mqa too, and they differ");
  }
  if (has_queries_alone(use, usage) && is_nvfp4(use)) {
    return fails(is_modelopt(usage),
                 "it reads NVFP4 scales for keys and values that Gemma 4's sharing layers do not have");
  }
  if (!usage.is({"qwen3_next"})) return {};
  if (use.name == "q_proj" && is_modelopt(usage) && is_nvfp4(use) && !usage.is_mixed()) {
    return refuses("it builds Qwen3-Next's queries, keys and values as floats under NVFP4", "self_attn.qkv_proj");
  }
  if (use.name == "in_proj_qkvz" && ranks > 1 && is_compressed(usage) && is_packed(use)) {
    return misreads("it gives each rank the wrong rows of a packed in_proj_qkvz");
  }
  return {};
}

Verdict judge_in_family(const Use& use, const Usage& usage, int ranks) {
  if (has(usage, kLlamasLoader) && !is_compressed(usage) && (is_tiled(use) || is_mxfp8(use))) {
    return misreads("its code for this family renames the scales of " + use.scheme.name + ", and then drops them");
  }
  if (is_mxfp8(use) && has(usage, kMissesMxfp8Scales)) {
    return fails(usage.is({"phi4mm"}), "its code for this family does not find the scales of MXFP8");
  }
  if (use.role == Role::kHead && has(usage, kFloatHead)) {
    return misreads("it builds this family's head as floats");
  }
  if (use.role == Role::kHead && (usage.family == "qwen3_5_text" || usage.family == "qwen3_5_moe_text")) {
    return misreads("it reads only the tensor lm_head.weight of a text-only Qwen3.5's head", "lm_head");
  }
  if (usage.is({"falcon_h1"}) && is_mamba(use)) return refuses("it builds Falcon-H1's Mamba layers as floats", "mamba");
  if (use.is_expert() && use.stacked && is_modelopt(usage) && (use.biased || !use.is({"FP8"}))) {
    return refuses("it fails on this family's stacks of " + subject_of(use));
  }
  return judge_attention(use, usage, ranks);
}

Verdict judge_unnamed_modules(const Usage& usage) {
  if (!has(usage, kUnnamedHead) || usage.uses.empty()) return {};
  const bool has_head = std::ranges::count(usage.uses, Role::kHead, &Use::role) > 0;
  const bool takes_every_linear = is_modelopt(usage) && !usage.is_mixed() && !is_mxfp8(usage.uses[0]);
  if (takes_every_linear && !has_head) {
    return fails(is_fp8(usage.uses[0]), "it expects this family's head quantized too");
  }
  if (!has(usage, kWrapped)) return {};
  if (has_head && (is_modelopt(usage) ? usage.is_mixed() : is_compressed(usage))) {
    return refuses("it builds this family's head as floats in this layout");
  }
  return is_compressed(usage) && !usage.is_mixed()
             ? refuses("no layer of its code for this family matches the target Linear")
             : Verdict();
}

// The lists of names in a config.

// Another tool's patterns may match whatever SGLang calls a module.
bool lists_by_pattern(const Usage& usage) {
  const Field groups = usage.config["quantization_config"]["config_groups"];
  return groups.present() && dump_json(groups.json()).find("\"re:") != std::string::npos;
}

bool is_found_in_mix(const Use& use, const Usage& usage) {
  if (has(usage, kMissesMix) || is_mamba(use)) return false;
  if (is_modelopt(usage)) return !use.is_expert() || !(usage.is({"mixtral"}) || is_gemma4(usage));
  if (usage.is({"mixtral", "mistral3", "kimi_k25"}) || has_queries_alone(use, usage)) return false;
  return !use.is_expert() || !(usage.is({"lfm2_moe", "minimax_m2", "nemotron_h"}) || is_gemma4(usage));
}

Verdict judge_in_mix(const Use& use, const Usage& usage) {
  if (!usage.is_mixed() || use.rows.empty()) return {};
  if (!is_found_in_mix(use, usage)) {
    const std::string reason = "it looks for this family's layers in a mix under names of its own";
    if (is_compressed(usage) && lists_by_pattern(usage)) return not_known(reason);
    return fails(is_modelopt(usage) && is_fp8(use), reason);
  }
  const bool knows_members = !is_deepseek(usage) && !usage.is({"llama", "mistral", "qwen3", "mixtral", "glm4_moe",
                                                               "starcoder2", "nemotron-nas"});
  if (usage.lists_fused || knows_members || !is_fused(use) || use.is_expert() || use.role == Role::kLatentAttention) {
    return {};
  }
  return fails(is_modelopt(usage) && is_fp8(use),
               "it needs this family's fused layers, such as gate_up_proj, listed by that name in a mix");
}

// Judges a layer that stays floats among quantized ones.
Verdict judge_exclusion(const Use& use, const Usage& usage) {
  if (!is_quantizable(use.role)) return {};
  const bool is_gptq = reads_as(usage, gptq_layout());
  if (use.is_expert() && (is_gptq || reads_as(usage, mxfp4_layout()))) {
    return misreads("it expects every layer's experts quantized in this layout, whatever the config excludes");
  }
  if (reads_as(usage, mxfp4_layout())) return {};
  if (has_queries_alone(use, usage)) {
    return refuses("it wants Gemma 4's sharing layers excluded with keys and values that they do not have");
  }
  // For GPTQ it also looks at which tensors are stored.
  const bool has_names_mapped = is_modelopt(usage) || reads_as(usage, fp8_layout()) || is_gptq;
  if (usage.is({"falcon_h1"}) && is_mamba(use)) return {};
  if (has(usage, kMissesExclusions) || (has(usage, kMissesCompressedExclusions) && is_compressed(usage)) ||
      (has(usage, kMissesModeloptExclusions) && is_modelopt(usage)) || is_mamba(use) ||
      (usage.is({"kimi_linear"}) && use.is_expert()) || (usage.is({"mixtral"}) && !has_names_mapped) ||
      (usage.is({"nemotron_h"}) && !has_names_mapped && (use.is_expert() || !is_compressed(usage)))) {
    return misreads("it looks for this family's excluded layers under names of its own");
  }
  return {};
}

// The KV cache.

bool fails_on_cache_scales(const Usage& usage) {
  return has(usage, kFailsOnCacheScales) || (is_modelopt(usage) && has(usage, kFailsOnModeloptCacheScales));
}

bool has_place_for_cache_scales(const Usage& usage) {
  if (usage.is({"qwen3_next"})) return is_modelopt(usage);
  return !has(usage, kDropsCacheScales) && !fails_on_cache_scales(usage);
}

Verdict judge_cache_scales(const Usage& usage) {
  if (usage.cache_scales == CacheScales::kNone) return {};
  const bool has_place = has_place_for_cache_scales(usage);
  if (fails_on_cache_scales(usage)) return refuses("it fails on this family's cache scales");
  const bool is_nvfp4_alone =
      !usage.is_mixed() && std::ranges::any_of(usage.uses, [](const Use& use) { return is_nvfp4(use); });
  const bool reads_them = has_place && (usage.cache->format == kFp8 || is_nvfp4_alone);
  if (usage.cache_scales == CacheScales::kOnes || reads_them) return {};
  if (usage.is({"qwen3_next"})) return refuses("it fails on this family's cache scales");
  return misreads(has_place ? "it reads an NVFP4 cache's scales only beside NVFP4 weights"
                            : "it drops this family's cache scales");
}

bool has_latent_cache(const Usage& usage) {
  return is_deepseek(usage) || usage.is({"deepseek_v2", "glm4_moe_lite", "kimi_linear"});
}

Verdict judge_cache(const Usage& usage, const Gpu& gpu) {
  if (usage.cache == nullptr) return {};
  if (usage.cache->format != kFp8 && (usage.cache->format != kNvfp4 || !gpu.is_blackwell())) {
    return refuses(fmt::format("it has no {} KV cache on {}", usage.cache->name, gpu.name));
  }
  Verdict verdict = judge_cache_scales(usage);
  // These do not get FlashInfer's attention, which widens the cache as it reads it.
  if (!gpu.has_fp8() &&
      (has_latent_cache(usage) || is_gemma4(usage) || usage.is({"llama4_text", "gpt_oss", "exaone4"}))) {
    verdict &= not_known(fmt::format("its attention for this family may have no FP8 on {}", gpu.name));
  }
  return verdict;
}

// Which GPUs have a kernel.

// Left to itself, it would round the inputs of these on Blackwell. The option is for every layer's experts.
bool asks_for_marlin_experts(const Usage& usage) {
  const auto is_weights_alone = [](const Use& use) { return !use.is_expert() || use.is({"W4A16_NVFP4"}); };
  return is_modelopt(usage) && usage.has_experts() && !usage.has_float_experts() && !usage.is({"mixtral"}) &&
         std::ranges::all_of(usage.uses, is_weights_alone);
}

bool runs_in_marlin(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (gpu.is_amd()) return false;
  if (is_integer(use)) return !use.scheme.inputs;
  if (is_fp8(use)) return !use.scheme.inputs || !gpu.has_fp8();
  if (is_mxfp4(use)) return !use.is_expert();
  if (!is_nvfp4(use)) return false;
  if (!gpu.is_blackwell()) return true;
  return !use.scheme.inputs &&
         (!use.is_expert() || !is_modelopt(usage) || usage.is({"mixtral"}) || asks_for_marlin_experts(usage));
}

Verdict no_kernel(const Use& use, const Gpu& gpu) {
  return refuses(fmt::format("it has no kernel for {} on {}", subject_of(use), gpu.name));
}

Verdict judge_on_amd(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (is_modelopt(usage) && !use.is({"MXFP8"})) return refuses("it takes no ModelOpt checkpoint on this GPU");
  if (reads_as(usage, awq_layout()) || (is_fp8(use) && use.scheme.inputs)) return {};
  if (is_compressed(usage) && !use.is_expert()) return no_kernel(use, gpu);  // The rest need Marlin or CUTLASS.
  return not_known(fmt::format("its kernels for {} on ROCm were not read", subject_of(use)));
}

Verdict judge_fp8_kernel(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (gpu.has_fp8()) return {};
  const bool is_lone_modelopt = is_modelopt(usage) && !usage.is_mixed();
  return use.is_expert() || is_lone_modelopt || (is_compressed(usage) && is_tiled(use)) ? no_kernel(use, gpu)
                                                                                        : Verdict();
}

Verdict judge_fp4_kernel(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  const bool in_marlin = runs_in_marlin(use, usage, gpu);
  if (in_marlin && use.role == Role::kHead && is_compressed(usage)) {
    return refuses("it fails to prepare a 4-bit float head for Marlin in this layout");
  }
  if (is_mxfp4(use) && in_marlin && usage.float_type != DType::kBf16) {
    return refuses("it runs MXFP4 through Marlin, which takes only a BF16 model");
  }
  if (use.pre_scaled && (in_marlin || use.is_expert())) {
    return misreads("it applies a pre-scale only to dense layers on Blackwell");
  }
  if (use.pre_scaled && use.split == Split::kOutputs && (ranks > 1 || is_fused(use))) {
    return refuses("it cuts a pre-scale by the layer's outputs");
  }
  if (is_nvfp4(use) && !in_marlin && !use.scheme.inputs) {
    return misreads("it rounds the inputs of W4A16_NVFP4 experts on Blackwell, unless all experts are such");
  }
  return {};
}

Verdict judge_kernel(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  if (gpu.is_amd()) return judge_on_amd(use, usage, gpu);
  // Its loader takes these anywhere. Their kernels are in sglang-kernel, whose source its own package does not hold.
  if (is_integer(use) && use.scheme.inputs && (use.is_expert() ? !is_hopper(gpu) : gpu.is_blackwell())) {
    return not_known(fmt::format("earlier releases have no kernel for {} on {}", subject_of(use), gpu.name));
  }
  if (is_turing(gpu)) return reads_as(usage, awq_layout()) ? Verdict() : no_kernel(use, gpu);
  if (is_fp8(use)) return judge_fp8_kernel(use, usage, gpu);
  if (is_mxfp8(use)) return (use.is_expert() ? is_b200(gpu) : gpu.is_blackwell()) ? Verdict() : no_kernel(use, gpu);
  return is_integer(use) ? Verdict() : judge_fp4_kernel(use, usage, gpu, ranks);
}

// The kernels' limits on what one rank holds.

struct Share {
  std::vector<int64_t> members;  // Each member's outputs.
  int64_t outputs = 0;
  int64_t inputs = 0;

  Share(const Use& use, const Usage& usage, int ranks)
      : members(use.rows), inputs(use.split == Split::kInputs ? use.cols / ranks : use.cols) {
    for (int64_t& rows : members) {
      if (use.role == Role::kHead) rows = divide_up(rows, kHalfTile) * kHalfTile;  // It pads the vocabulary.
      // Ranks beyond the number of key heads hold copies.
      const auto head =
          std::ranges::find_if(usage.head_sizes, [&](int64_t size) { return size > 0 && rows % size == 0; });
      const int64_t least = use.is_qkv() && head != usage.head_sizes.end() ? *head : 1;
      if (use.split == Split::kOutputs) rows = std::max(rows / ranks, least);
      outputs += rows;
    }
  }

  bool divides_by(int64_t rows, int64_t cols) const { return outputs % rows == 0 && inputs % cols == 0; }
  bool has_marlin_tile() const { return divides_by(kHalfTile, kTile) || divides_by(kTile, kHalfTile); }
};

bool has_whole_tiles(const Use& use, const Usage& usage, Share share, int ranks) {
  const auto is_whole = [](int64_t size) { return size % kTile == 0; };
  if (use.split == Split::kInputs) return ranks == 1 || is_whole(share.inputs);
  // The last member may end in a partial tile.
  if (use.split == Split::kNone || (is_compressed(usage) && ranks == 1)) share.members.pop_back();
  // Mamba's one matrix is several to it.
  const bool is_cut = ranks > 1 || is_fused(use) || use.name == "in_proj" || use.name.ends_with("qkv_proj") ||
                      use.name == "gate_up_proj";
  return !is_cut || std::ranges::all_of(share.members, is_whole);
}

// In ModelOpt's layout, Mixtral's experts are plain linears, and each rank has whole ones.
bool is_fused_expert(const Use& use, const Usage& usage) {
  return use.is_expert() && !(is_modelopt(usage) && usage.is({"mixtral"}));
}

// Where it picks TensorRT-LLM's kernels for experts, it pads each rank's share for them.
bool pads_experts(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (!is_b200(gpu) || is_compressed(usage)) return false;
  if (!is_fp8(use) || is_deepseek(usage)) return true;
  if (is_modelopt(usage) && !usage.is_mixed()) return usage.is({"llama4_text", "nemotron_h"});
  return usage.is({"qwen3_moe", "qwen3_next", "qwen3_5_moe_text"});
}

Verdict unfit(std::string_view tiles, const Use& use, const Share& share) {
  return refuses(
      fmt::format("{} do not divide the {} x {} weights of {}", tiles, share.outputs, share.inputs, use.name));
}

Verdict judge_experts_shape(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  const Share share(use, usage, ranks);
  const bool is_down = use.split == Split::kInputs;
  const int64_t inner = is_down ? share.inputs : share.members[0];
  const int64_t outer = is_down ? share.outputs : share.inputs;
  const auto require = [&](bool fits) {
    return fits ? Verdict() : unfit("the tiles of its kernels for experts", use, share);
  };
  const int block = weights_of(use).block;
  if (reads_as(usage, mxfp4_layout())) return require(!is_hopper(gpu) || outer % kHalfTile == 0);
  // Triton takes any shape. It runs these where Marlin cannot, and on a B200.
  if (reads_as(usage, awq_layout())) return {};
  if (is_compressed(usage) && is_b200(gpu) && weights_of(use).element == kInt4 && (block == 32 || block == kTile)) {
    return {};
  }
  if (runs_in_marlin(use, usage, gpu)) {
    const bool is_padded = is_nvfp4(use) && usage.is({"nemotron_h"});  // They have no gate.
    return require(is_padded ? outer % kTile == 0 : share.divides_by(kTile, kHalfTile));
  }
  if (pads_experts(use, usage, gpu)) {
    if (ranks == 1 || inner % (is_nvfp4(use) ? kHalfTile : kTile) == 0) return {};
    return not_known("it gives the ranks unequal parts of each expert, and that was not checked");
  }
  if (is_nvfp4(use) && is_modelopt(usage) && !usage.is({"nemotron_h"})) return require(inner % kHalfTile == 0);
  return require(!is_tiled(use) || inner % kTile == 0);
}

bool suits_marlin(const Use& use, const Usage& usage, Share share) {
  if (reads_as(usage, awq_layout())) return true;     // It has a slower kernel for any other shape.
  if (weights_of(use).element == kE2M1) return true;  // It pads these.
  if (reads_as(usage, gptq_layout()) && use.role != Role::kHead) return share.divides_by(kHalfTile, kTile);
  if (is_integer(use) && is_compressed(usage)) share.outputs = divide_up(share.outputs, kHalfTile) * kHalfTile;
  return share.has_marlin_tile();
}

Verdict judge_shape(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  if (use.rows.empty()) return {};
  if (is_delta_attention(use)) {  // It builds the small linears apart, of which b_proj is the narrower.
    Use large = use;
    Use small = use;
    large.rows.resize(3);
    small.rows = {use.rows.back()};
    small.name = "b_proj";
    return judge_shape(large, usage, gpu, ranks) &= judge_shape(small, usage, gpu, ranks);
  }
  if (reads_as(usage, awq_layout()) && weights_of(use).block == kWholeRow && use.split == Split::kInputs && ranks > 1) {
    return misreads("it leaves no scale to a rank that has a part of a row");
  }
  if (is_fused_expert(use, usage)) return judge_experts_shape(use, usage, gpu, ranks);
  const Share share(use, usage, use.is_expert() ? 1 : ranks);
  if (is_tiled(use) && !has_whole_tiles(use, usage, share, ranks)) return unfit("FP8's tiles", use, share);
  if (runs_in_marlin(use, usage, gpu) && !suits_marlin(use, usage, share)) return unfit("Marlin's tiles", use, share);
  return {};
}

// Shared experts.

bool is_shared(const Use& use) { return use.role == Role::kMlp && use.block.starts_with("shared_expert"); }

// For several families it makes the shared expert one more routed one, and does not ask how that is stored.
bool has_unlike_shared_experts(const Usage& usage) {
  if (usage.is({"llama4_text", "nemotron_h"})) return false;
  std::vector<Use> layers = usage.uses;
  append(layers, usage.floats);
  std::erase_if(layers, [](const Use& use) { return !use.is_expert() && !is_shared(use); });
  return std::ranges::any_of(layers, is_shared) &&
         std::ranges::any_of(layers, [&](const Use& use) { return use.scheme != layers[0].scheme; });
}

Verdict judge_shared_experts(const Usage& usage) {
  const auto lacks_weight = [&](const Use& use) {
    return is_shared(use) && use.split == Split::kOutputs && is_compressed(usage) && is_packed(use);
  };
  if (!usage.is({"glm4_moe"}) || std::ranges::none_of(usage.uses, lacks_weight) || !has_unlike_shared_experts(usage)) {
    return {};
  }
  return refuses("it fails on GLM-4.5's packed shared experts, unless all routed ones are stored as they are",
                 "shared_experts");
}

class Sglang final : public Engine {
 public:
  std::string_view name() const override { return "sglang"; }
  std::string_view title() const override { return "SGLang"; }
  std::string_view version() const override { return "1.0.1"; }

  Verdict judge_family(const Usage& usage) const override {
    if (usage.is({"glm", "mistral4", "mpt", "phi4", "phi4_multimodal"}) || usage.family == "gemma4_unified_text" ||
        has_linear_blocks(usage)) {
      return refuses("it has no code for this form of the model type " + usage.family);
    }
    if (usage.family == "llama4_text" && usage.has_experts()) {
      return misreads("it skips the experts of a Llama 4 that has no vision tower");
    }
    if (usage.is({"nemotron-nas", "phi4mm"}) && !has_own_code(usage)) {
      return refuses("it reads this family's config.json only with the model's own code, and no auto_map names any");
    }
    if (usage.is({"deepseek_v4"})) return not_known("its loader for this family runs kernels, and so was not tried");
    return {};
  }

  Verdict judge(const Usage& usage, const Gpu& gpu, int ranks) const override {
    if (!usage.layout->holds_codes()) return {};
    if (usage.is({"nemotron-nas"}) && !is_compressed(usage)) {
      return refuses("its code for this family takes no quantized layout but compressed-tensors");
    }
    // What it refuses outright, it does not get to misread.
    Verdict verdict;
    for (const Use& use : usage.uses) verdict &= judge_scheme(use, usage, gpu);
    if (!verdict.loads()) return verdict;
    for (const Use& use : usage.uses) verdict &= judge_kernel(use, usage, gpu, ranks);
    if (verdict.answer == Answer::kRefuses) return verdict;
    for (const Use& use : usage.uses) {
      verdict &= judge_in_family(use, usage, ranks);
      verdict &= judge_in_mix(use, usage);
      verdict &= judge_shape(use, usage, gpu, ranks);
    }
    for (const Use& use : usage.floats) verdict &= judge_exclusion(use, usage);
    verdict &= judge_unnamed_modules(usage);
    verdict &= judge_shared_experts(usage);
    verdict &= judge_cache(usage, gpu);
    return verdict;
  }

  // For AWQ's experts it halves the groups until they divide a rank's share.
  int64_t finest_block(const Use& use, const Usage& usage) const override {
    constexpr int kSmallestGroup = 32;
    const int block = weights_of(use).block;
    return use.is_expert() && reads_as(usage, awq_layout()) ? std::min(block, kSmallestGroup) : block;
  }

  // For MXFP8 alone, it reads each exclusion as a module's path, in which a wildcard matches nothing.
  void clarify_exclusions(Plan& plan) const override {
    plan.safeguards.repeats_globs_as_paths |= plan.schemes.size() == 1 && plan.schemes[0].name == "MXFP8";
  }

  Product product(const Use& use, const Usage& usage, const Gpu& gpu) const override {
    if (runs_in_marlin(use, usage, gpu)) return {};
    Product product{use.scheme.inputs};
    // Its INT8 kernel scales each token, whatever scale is stored.
    if (product.inputs && product.inputs->element == kInt8 && !use.is_expert()) {
      product.inputs = {.element = kInt8, .block = kWholeRow};
    }
    // DeepGEMM runs dense layers there. Experts go to it only under expert parallelism.
    product.power_of_two = is_tiled(use) && is_b200(gpu) && !use.is_expert() && usage.float_type == DType::kBf16 &&
                           (use.rows.empty() || Share(use, usage, 1).divides_by(kHalfTile, kTile));
    // In the fp8 layout, CUTLASS gets a scale for each row instead.
    const bool keeps_scales =
        reads_as(usage, fp8_layout()) && !use.is_expert() && !gpu.is_amd() && gpu.capability < 120;
    product.unifies_scales = is_fp8(use) && weights_of(use).block == 0 && !keeps_scales;
    return product;
  }

  // FlashAttention 3 and TensorRT-LLM's attention round the queries. FlashInfer's and Triton's do not.
  CacheRun cache_run(const Usage& usage, const Gpu& gpu) const override {
    const bool is_hybrid = usage.is({"qwen3_next", "qwen3_5", "qwen3_5_moe"});
    const bool rounds_queries = (is_hopper(gpu) && !is_gemma4(usage)) || (is_b200(gpu) && !is_hybrid);
    return {.reads_scales = has_place_for_cache_scales(usage),
            .queries = rounds_queries ? CacheRun::Queries::kAtOne : CacheRun::Queries::kFloats};
  }

  const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const override {
    const std::vector<SchemeGroup>& groups = list.declaration().groups;
    if (list.is_of(modelopt_layout()) && groups.size() == 1 && groups[0].scheme.name == "MXFP8") {
      // It takes no wildcard here, but any entry that holds the name of a layer's experts excludes them.
      if (unit.role == Role::kExpert) return either(list.holding(unit.name), list.by_ancestor(unit.name));
      return of_any_member(unit,
                           [&](const std::string& name) { return either(list.exact(name), list.by_ancestor(name)); });
    }
    const std::string* named = list.as_layout_reads(unit);
    if (named != nullptr || !list.is_of(modelopt_layout()) ||
        (unit.role != Role::kLatentAttention && unit.role != Role::kAbsorbed)) {
      return named;
    }
    // It takes a latent attention's projection to be excluded in every layer.
    return of_any_member(unit, [&](const std::string& name) {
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
  std::string serve_options(const Usage& usage, const Gpu* gpu, int ranks) const override {
    std::string options = ranks > 1 ? " --tp-size " + std::to_string(ranks) : "";
    if (usage.cache != nullptr) {
      options += usage.cache->format == kFp8 ? " --kv-cache-dtype fp8_e4m3" : " --kv-cache-dtype nvfp4";
    }
    if (has_unlike_shared_experts(usage)) options += " --disable-shared-experts-fusion";
    if ((gpu == nullptr || gpu->is_blackwell()) && asks_for_marlin_experts(usage)) {
      options += " --moe-runner-backend marlin";
    }
    // It chooses this by itself for only some families, and has no other default for them.
    if (std::ranges::any_of(usage.uses, [&](const Use& use) { return is_mxfp8(use) && is_fused_expert(use, usage); })) {
      options += " --moe-runner-backend flashinfer_trtllm";
    }
    // Kimi's tokenizer is code of its own.
    if (usage.is({"nemotron-nas", "phi4mm", "kimi_k2", "kimi_k25"}) && has_own_code(usage)) {
      options += " --trust-remote-code";
    }
    return options;
  }
};

}  // namespace sglang_rules

const Engine& sglang() {
  static const sglang_rules::Sglang kEngine;
  return kEngine;
}

}  // namespace tare
