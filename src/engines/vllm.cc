// What vLLM loads. The rules for NVIDIA's GPUs are held against its own loader by tests/oracles/engine_sweep.py, and
// those for the MI300X are read from its source.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "base/lists.h"
#include "engines/terms.h"

namespace tare {
namespace vllm_rules {

constexpr int64_t kSmallestGroup = 32;  // Its kernels for experts can split a group down to this.

bool is_ada(const Gpu& gpu) { return gpu.capability == 89; }

bool has_integers_alone(const Use& use) { return use.scheme.weights.element.integer && !use.scheme.inputs; }
bool has_fp8_inputs(const Use& use) { return use.scheme.inputs && use.scheme.inputs->element == kE4M3; }
bool has_fp8_blocks_of_inputs(const Use& use) { return has_fp8_inputs(use) && use.scheme.inputs->block != 0; }
bool is_w4afp8(const Use& use) { return use.scheme.weights.element.integer && has_fp8_inputs(use); }
bool is_w8a8(const Use& use) { return use.scheme.weights.element == kInt8 && use.scheme.inputs; }

// These return the width of the residual stream, and the width inside an expert.
int64_t outer_width(const Use& experts) { return experts.split == Split::kInputs ? experts.rows[0] : experts.cols; }
int64_t inner_width(const Use& experts) { return experts.split == Split::kInputs ? experts.cols : experts.rows[0]; }

// Which schemes each layout's loader has.

bool loads_modelopt(const Use& use) {
  if ((use.biased && use.is_expert()) || use.pre_scaled) return false;
  if (use.is({"FP8", "NVFP4", "W4A16_NVFP4"})) return true;
  if (use.is({"MXFP8"})) return !use.stacked;
  return !use.is_expert() && use.is({"FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES"});
}

bool loads_compressed_integers(const Use& use) {
  const Format& weights = use.scheme.weights;
  const std::optional<Format>& inputs = use.scheme.inputs;
  if (is_under_4_bits(weights)) return use.is_expert() ? weights.block > 0 : weights.block != 0;
  if (!inputs) return !use.is_expert() || weights.element == kInt4 || !weights.zero_point;
  if (is_w4afp8(use)) {
    return weights.element == kInt4 && weights.block == kTile && !weights.zero_point && inputs->block == kWholeRow;
  }
  if (weights.element == kInt4) return !use.is_expert() && !inputs->tensor_scale;
  return inputs->element == kInt8 && weights.block <= 0 && !weights.zero_point &&
         (!use.is_expert() || !inputs->tensor_scale);
}

bool loads_compressed_tensors(const Use& use) {
  const Format& weights = use.scheme.weights;
  const std::optional<Format>& inputs = use.scheme.inputs;
  if (weights.shuffled || !use.variant.empty()) return false;
  if (weights.element.integer) return loads_compressed_integers(use);
  if (is_fp8(weights)) return inputs ? is_fp8(*inputs) : !use.is_expert();
  return !is_nvfp4(weights) || !inputs || is_nvfp4(*inputs);
}

bool has_loader(const Use& use, const Usage& usage) {
  const Format& weights = use.scheme.weights;
  if (is_compressed(usage)) return loads_compressed_tensors(use);
  if (is_modelopt(usage)) return loads_modelopt(use);
  if (reads_as(usage, fp8_layout())) {
    // For Mistral 3 it takes weight_scale_inv for the scale of a whole tensor.
    return use.role != Role::kHead && (weights.block == 0 || !usage.is({"mistral3"}));
  }
  // It expects every layer's experts in this form, whatever the config excludes.
  if (reads_as(usage, mxfp4_layout())) return !usage.has_float_experts();
  if (reads_as(usage, awq_layout())) {
    return use.variant.empty() && !use.pre_scaled && use.role != Role::kHead &&
           (weights.block != kWholeRow || !use.is_expert());
  }
  // It drops g_idx, and the zero points too.
  return reads_as(usage, gptq_layout()) && !weights.zero_point && !weights.shuffled && suits_marlin(weights);
}

// The serve line's choices of kernels.

// On Hopper it prefers Humming for experts, and then fails on a scale for each row. The option is for every layer's.
bool asks_for_marlin_experts(const Usage& usage) {
  const auto has_row_scales = [](const Use& use) {
    return has_integers_alone(use) && use.scheme.weights.block == kWholeRow;
  };
  return usage.has_experts() && !usage.has_float_experts() &&
         std::ranges::all_of(usage.uses, [&](const Use& use) { return !use.is_expert() || has_row_scales(use); });
}

// It would round the inputs of these, to FP8 on Hopper and to MXFP4 on Blackwell. The option is for all dense MXFP4.
bool asks_for_marlin_mxfp4(const Usage& usage) {
  const auto is_dense_mxfp4 = [](const Use& use) { return is_mxfp4(use.scheme.weights) && !use.is_expert(); };
  return std::ranges::any_of(usage.uses, is_dense_mxfp4) &&
         std::ranges::none_of(usage.uses, [&](const Use& use) { return is_dense_mxfp4(use) && use.scheme.inputs; });
}

// Which GPUs have a kernel.

bool has_mxfp4_kernel(const Use& use, const Gpu& gpu) {
  if (use.is_expert()) return true;
  if (!has_fp8_blocks_of_inputs(use)) return !is_turing(gpu);
  // Only Humming takes these.
  return is_hopper(gpu) || (use.scheme.inputs->block != kTile && (is_ada(gpu) || is_b200(gpu)));
}

bool has_kernel(const Use& use, const Usage& usage, const Gpu& gpu) {
  const Format& weights = use.scheme.weights;
  const bool is_plain_modelopt = is_modelopt(usage) && !usage.is_mixed();
  if (is_turing(gpu) && ((is_plain_modelopt && !is_nvfp4(weights)) || reads_as(usage, mxfp4_layout()))) return false;
  if (is_mxfp4(weights)) return has_mxfp4_kernel(use, gpu);
  if (is_w4afp8(use)) return use.is_expert() ? gpu.has_fp8() : is_hopper(gpu);
  // It chooses CUTLASS for these, which is not compiled for Blackwell, and fails in the first product.
  if (is_w8a8(use)) return use.is_expert() || !gpu.is_blackwell();
  const bool needs_marlin = use.is_expert() && has_integers_alone(use) && weights.block == kWholeRow;
  return !needs_marlin || !is_hopper(gpu) || weights.zero_point || asks_for_marlin_experts(usage);
}

Verdict judge_on_amd(const Use& use, const Usage& usage) {
  const Format& weights = use.scheme.weights;
  if (is_under_4_bits(weights)) return refuses("it has no AMD kernel for " + subject_of(use));
  const bool is_dense = !use.is_expert();
  // ModelOpt's loader changes only per-tensor linears to AMD's own FP8.
  const bool has_its_fp8 = !is_modelopt(usage) || (is_dense && weights.block == 0);
  const bool has_triton_groups = is_dense ? weights.element == kInt4 || !weights.zero_point : weights.block >= 32;
  if ((is_fp8(weights) && use.scheme.inputs && has_its_fp8) || is_w8a8(use) || reads_as(usage, mxfp4_layout()) ||
      (has_integers_alone(use) && has_triton_groups) || (is_nvfp4(weights) && use.scheme.inputs && is_dense)) {
    return {};
  }
  if (is_dense && (is_w4afp8(use) || is_nvfp4(weights))) return refuses("it has no AMD kernel for " + subject_of(use));
  return not_known("its source does not settle whether " + subject_of(use) + " can run on AMD's GPUs");
}

Verdict judge_kernel(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (gpu.is_amd()) return judge_on_amd(use, usage);
  if (!has_kernel(use, usage, gpu)) {
    return refuses(fmt::format("it has no kernel for {} on the {} in this layout", subject_of(use), gpu.name));
  }
  const int block = use.scheme.weights.block;
  // Humming's loader takes any size, but its kernels step through a row in powers of two.
  if (is_under_4_bits(use.scheme.weights) && block > 0 && !std::has_single_bit(static_cast<unsigned>(block))) {
    return not_known("its source does not settle whether Humming's kernels take " + subject_of(use));
  }
  const std::optional<Format>& inputs = use.scheme.inputs;
  const bool gets_mxfp4_inputs = use.is_expert() ? inputs && is_b200(gpu) : gpu.is_blackwell();
  if (is_mxfp4(use.scheme.weights) && gets_mxfp4_inputs && !has_fp8_blocks_of_inputs(use) &&
      (inputs ? !is_mxfp4(*inputs) : !asks_for_marlin_mxfp4(usage))) {
    return misreads("it would round the inputs of MXFP4 weights to MXFP4 too");
  }
  return {};
}

Verdict judge_float_type(const Use& use, const Usage& usage, const Gpu& gpu) {
  const bool refuses_f16 = usage.is({"gemma2", "gemma3", "gemma3_text", "glm4"});
  if (refuses_f16 && is_turing(gpu))
    return refuses("it runs this family in F32 on a GPU without BF16, which no kernel takes");
  const bool needs_bf16 = reads_as(usage, mxfp4_layout()) || (is_w4afp8(use) && !use.is_expert()) ||
                          (is_modelopt(usage) && !usage.is_mixed() && use.is({"MXFP8"}));
  if (needs_bf16 && usage.float_type == DType::kF16 && !refuses_f16) {
    return refuses("it takes " + subject_of(use) + " only in a BF16 model in this layout");
  }
  return {};
}

// What the kernels ask of each rank's shapes.

// Returns the inputs of the linear that ends the block which `use` begins.
int64_t block_inner_width(const Use& use, const Usage& usage) {
  for (const std::vector<Use>* kinds : {&usage.uses, &usage.floats}) {
    for (const Use& kind : *kinds) {
      const bool is_its_end = (kind.name == "out_proj") == (use.name == "in_proj");
      if (kind.role == use.role && kind.split == Split::kInputs && is_its_end) return kind.cols;
    }
  }
  return 0;
}

// Some linears are stored as one, but are shared out part by part.
std::vector<int64_t> parts_of(const Use& use, const Usage& usage) {
  const int64_t rows = use.rows[0];
  if (use.rows.size() > 1) return use.rows;
  if (use.name == "gate_up_proj") return {rows / 2, rows / 2};
  const int64_t inner = block_inner_width(use, usage);
  if (use.name == "qkv_proj" || use.name == "c_attn") return {inner, (rows - inner) / 2, (rows - inner) / 2};
  if (use.name != "in_proj") return use.rows;
  if (use.block == "conv") return {inner, inner, inner};
  const int64_t heads = usage.config["mamba_num_heads"].or_else(usage.config["mamba_n_heads"]).count_or(kTile);
  return {inner, (rows - (2 * inner) - heads) / 2, heads};
}

// The last part may end in a partial tile unless it is cut.
bool has_whole_tiles(const Use& use, const Usage& usage, int ranks) {
  if (is_modelopt(usage) && use.cols % kTile != 0) return false;
  std::vector<int64_t> parts = parts_of(use, usage);
  const int shares = use.split == Split::kOutputs ? ranks : 1;
  if (shares == 1 && !is_delta_attention(use)) parts.pop_back();
  // Ranks beyond the number of key heads hold copies.
  const bool has_heads = use.is_qkv() && !use.name.starts_with("in_proj") && !usage.head_sizes.empty();
  const int64_t least = has_heads ? std::ranges::min(usage.head_sizes) : 0;
  return std::ranges::all_of(parts, [&](int64_t rows) { return std::max(rows / shares, least) % kTile == 0; });
}

// With Triton's kernel, a rank's experts can repeat the scales over smaller tiles.
bool takes_expert_tiles(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  const int64_t share = inner_width(use) / ranks;
  return inner_width(use) % kTile == 0 &&
         (share % kTile == 0 || (gpu.has_fp8() && outer_width(use) % kTile == 0 && reads_as(usage, fp8_layout())));
}

// Integers are packed along the inputs, and zero points along the outputs. Below 4 bits only Humming has kernels, and
// it takes no partial word even on one rank.
bool has_whole_words(const Use& use, int ranks) {
  const Format& weights = use.scheme.weights;
  const int64_t multiple = 32 / std::gcd(weights.element.bits, 32);
  const auto fills_words = [&](int64_t size, Split axis) {
    const int shares = use.split == axis ? ranks : 1;
    return (shares == 1 && !is_under_4_bits(weights)) || size % (multiple * shares) == 0;
  };
  const auto packs_zeros = [&](int64_t rows) { return !weights.zero_point || fills_words(rows, Split::kOutputs); };
  return fills_words(use.cols, Split::kInputs) && std::ranges::all_of(use.rows, packs_zeros);
}

bool takes_shape(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  const Format& weights = use.scheme.weights;
  if (is_tiled(use)) {
    return use.is_expert() ? takes_expert_tiles(use, usage, gpu, ranks) : has_whole_tiles(use, usage, ranks);
  }
  if (has_integers_alone(use) && !has_whole_words(use, ranks)) return false;
  if (use.is_expert()) {
    if (usage.is({"kimi_linear"}) && is_w4afp8(use) && inner_width(use) < int64_t{256} * ranks && ranks > 1) {
      return outer_width(use) % 256 == 0;  // It pads a small share of this family's experts.
    }
    if (is_w4afp8(use)) return outer_width(use) % 256 == 0 && inner_width(use) % (int64_t{256} * ranks) == 0;
    return !has_integers_alone(use) || weights.block != kWholeRow || outer_width(use) % kTile == 0;
  }
  // It takes a row for one group, which no rank may split.
  if (reads_as(usage, awq_layout()) && weights.block == kWholeRow) return use.split != Split::kInputs || ranks == 1;
  return true;
}

// What its code for one family does with the tensors' names.

// It calls MiniMax's block_sparse_moe "mlp", and Nemotron-H's backbone "model".
Verdict judge_renamed_experts(const Use& use, const Usage& usage) {
  const bool is_gptq = reads_as(usage, gptq_layout());
  const bool lists_layers = usage.is_mixed() && is_modelopt(usage);
  if (usage.is({"minimax_m2"}) && use.is_expert() && (is_gptq || usage.is_mixed())) {
    return refuses("it has another name for this family's experts, so it finds no scheme for them");
  }
  const bool goes_by_name = usage.is({"minimax_m2"}) ? !lists_layers
                                                     : usage.is({"nemotron_h"}) && is_gptq &&
                                                           std::ranges::none_of(usage.uses, &Use::is_expert);
  if (goes_by_name && usage.has_float_experts()) {
    // Codes of a byte each fit a layer that was built for floats, and floats fit one that was built for such codes.
    return fails(use.scheme.weights.element == kE4M3 || is_w8a8(use),
                 "it has another name for this family's experts, so it misses their exclusion");
  }
  return {};
}

// It has other names for Mamba layers, and for Falcon-H1's attention.
Verdict judge_renamed_mixers(const Usage& usage) {
  const auto is_renamed = [&](const Use& use) {
    return is_mamba(use) || (usage.is({"falcon_h1"}) && use.role == Role::kAttention);
  };
  const bool lists_layers = usage.is_mixed() || reads_as(usage, gptq_layout());
  if (lists_layers && std::ranges::any_of(usage.uses, is_renamed)) {
    return refuses("it has another name for this family's Mamba layers, so it finds no scheme for them");
  }
  if (lists_layers || usage.uses.empty() || std::ranges::none_of(usage.floats, is_renamed)) return {};
  return fails(std::ranges::all_of(usage.uses, has_byte_codes),
               "it has other names for this family's token mixers, so it misses their exclusion");
}

// It wraps transformers' code for this family, under names that only a pattern reaches.
Verdict judge_mistral4(const Usage& usage) {
  const bool excludes_more = std::ranges::any_of(usage.floats, [](const Use& use) { return is_quantizable(use.role); });
  if (!usage.is({"mistral4"}) || usage.uses.empty() || (is_compressed(usage) && !excludes_more && !usage.is_mixed()))
    return {};
  return fails(std::ranges::all_of(usage.uses, has_byte_codes),
               "it finds Mistral 4's layers only by patterns, as compressed-tensors has one for kv_b_proj");
}

// Unless it has built packed experts, it takes every weight_packed for `weight`.
Verdict judge_kimi_linear(const Usage& usage) {
  const auto is_packed = [](const Use& use) { return !has_byte_codes(use) || has_integers_alone(use); };
  const bool packs_experts = !usage.is_mixed() && std::ranges::any_of(usage.uses, [&](const Use& use) {
    return use.is_expert() && is_packed(use);
  });
  if (!usage.is({"kimi_linear"}) || !is_compressed(usage) || packs_experts ||
      std::ranges::none_of(usage.uses, is_packed))
    return {};
  return refuses("it takes Kimi Linear's packed weights in this layout only if all layers have one scheme");
}

bool builds_quantized_head(const Usage& usage) {
  // It moves these models' heads under language_model, but not the target that names it.
  const bool misses_it =
      is_compressed(usage) && usage.is({"qwen2_vl", "qwen2_5_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"});
  return !misses_it && !usage.is({"falcon_h1", "gpt_oss", "opt", "qwen3_next"});
}

Verdict judge_names(const Use& use, const Usage& usage) {
  const bool has_other_names = reads_as(usage, awq_layout()) || reads_as(usage, gptq_layout()) ||
                               use.scheme.weights.zero_point || (is_tiled(use) && !reads_as(usage, fp8_layout()));
  if (usage.is({"llama4_text"}) && use.is_qkv() && has_other_names) {
    return misreads("it reorders Llama 4's queries and keys only in the tensors that it knows by name",
                    "self_attn.qkv_proj");
  }
  if (use.role == Role::kHead && !builds_quantized_head(usage)) {
    return refuses("it builds this family's head as floats", "lm_head");
  }
  if (reads_as(usage, gptq_layout()) && use.name == "q_proj" && use.rows.size() == 2) {
    return refuses("it goes by the stored tensors here, and misses the v_proj of a layer whose keys are its values");
  }
  if (reads_as(usage, gptq_layout()) && usage.is({"glm4"}) && use.name == "gate_up_proj") {
    return refuses("it fails on this family's fused MLP in this layout");
  }
  if (usage.is({"granitemoehybrid"}) && is_compressed(usage) && use.is_expert() && is_nvfp4(use) && use.scheme.inputs) {
    return refuses("it does not find the input scales of this family's NVFP4 experts in this layout");
  }
  return judge_renamed_experts(use, usage);
}

Verdict lacks_loader(const Use& use, const Usage& usage) {
  // In a mix it builds floats for a scheme that it does not have, and GPT-OSS's code skips the scales that are left.
  if (usage.is({"gpt_oss"}) && use.is_expert() && usage.is_mixed() && has_byte_codes(use) &&
      !use.is({"FP8", "MXFP8"})) {
    return misreads("it builds GPT-OSS's " + subject_of(use) + " as floats");
  }
  return refuses("it has no loader for " + subject_of(use) + " in this layout");
}

Verdict judge_use(const Use& use, const Usage& usage, const Gpu& gpu, int ranks) {
  if (!has_loader(use, usage)) return lacks_loader(use, usage);
  if (is_tiled(use) && !same_grid(use.scheme.weights, kFp8Tiles)) {
    return not_known("tare has checked its kernels only for tiles of 128 x 128");
  }
  Verdict verdict = judge_kernel(use, usage, gpu);
  verdict &= judge_float_type(use, usage, gpu);
  if (!use.rows.empty() && !takes_shape(use, usage, gpu, ranks)) {
    verdict &= refuses(fmt::format("its kernels for {} do not take the shape of {}", subject_of(use), use.name));
  }
  verdict &= judge_names(use, usage);
  return verdict;
}

// Attention and its cache.

// A size that the config leaves out is that of the family's published models, all of which it takes.
bool has_usual_latent_heads(const Usage& usage) {
  using Heads = std::array<int64_t, 3>;
  constexpr auto kHeads = std::to_array<Heads>({{128, 64, 128}, {192, 64, 256}, {64, 64, 128}, {256, 0, 256}});
  const Field text = usage.config["text_config"].or_else(usage.config);
  return std::ranges::any_of(kHeads, [&](const Heads& heads) {
    const auto is = [&](std::string_view key, int64_t size) { return text[key].integer_or(size) == size; };
    return is("qk_nope_head_dim", heads[0]) && is("qk_rope_head_dim", heads[1]) && is("v_head_dim", heads[2]);
  });
}

bool suits_flashinfer(const Usage& usage, const Gpu& gpu) {
  constexpr auto kHeadSizes = std::to_array<int64_t>({64, 128, 256, 512});
  const auto takes = [&](int64_t size) { return contains(kHeadSizes, size); };
  const bool has_sinks = usage.is({"gpt_oss"});
  return gpu.capability >= (has_sinks ? 90 : 80) && std::ranges::all_of(usage.head_sizes, takes);
}

// It gives Triton's kernel to a model whose layers' heads differ in size, unless FlashAttention 4 can run.
bool prefers_flashinfer(const Usage& usage, const Gpu& gpu) {
  return suits_flashinfer(usage, gpu) && usage.head_sizes.size() <= 1;
}

// Whether an image's tokens attend to each other in both directions, which fewer kernels can do.
bool has_image_prefix(const Usage& usage) {
  const Json* text = find_member(usage.config.json(), "text_config");
  const Json* both_ways = text != nullptr ? find_member(*text, "use_bidirectional_attention") : nullptr;
  return usage.family == "gemma3" || (both_ways != nullptr && both_ways->is_string());
}

bool takes_nvfp4_cache(const Usage& usage, const Gpu& gpu) {
  if (!suits_flashinfer(usage, gpu)) return false;
  return is_b200(gpu) ? !has_image_prefix(usage) : !contains(usage.head_sizes, 64);
}

Verdict judge_attention(const Usage& usage, const Gpu& gpu) {
  if (usage.is({"deepseek_v4"}) && gpu.capability < 90) {
    return not_known("its attention for this family is known to run only on Hopper and Blackwell");
  }
  if (usage.is({"deepseek_v32", "glm_moe_dsa"}) && gpu.capability < 90) {
    if (gpu.is_amd()) return not_known("its source does not settle whether sparse attention can run on AMD's GPUs");
    return refuses("its sparse attention needs Hopper or Blackwell");
  }
  if (usage.cache == nullptr) return {};
  if (usage.is({"lfm2", "lfm2_moe"}) && usage.cache_scales != CacheScales::kNone)
    return refuses("it has no place for this family's cache scales");
  const Format& format = usage.cache->format;
  if (format != kFp8 && format != kNvfp4) return refuses(fmt::format("it has no {} KV cache", usage.cache->name));
  // Before Ada, only FlashInfer converts FP8.
  if (format == kFp8 ? gpu.has_fp8() || prefers_flashinfer(usage, gpu) : takes_nvfp4_cache(usage, gpu)) return {};
  return refuses(
      fmt::format("it has no attention kernel for this model's {} KV cache on the {}", usage.cache->name, gpu.name));
}

// What it computes.

// Where a GPU lacks the format, Marlin or Humming widens the weights, and the inputs stay floats.
std::optional<Format> mxfp4_inputs(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (has_fp8_blocks_of_inputs(use)) {
    if (!use.is_expert() || is_hopper(gpu)) return use.scheme.inputs;
    // Each Blackwell has one such kernel for experts, with its own size of block.
    if (is_b200(gpu)) return kMxfp8;
    return gpu.is_blackwell() ? std::optional(Format{.element = kE4M3, .block = kTile}) : std::nullopt;
  }
  if (use.is_expert()) return is_b200(gpu) ? use.scheme.inputs : std::nullopt;
  if (asks_for_marlin_mxfp4(usage)) return std::nullopt;
  if (is_hopper(gpu)) return kFp8Rows;
  return gpu.is_blackwell() ? std::optional(kMxfp4) : std::nullopt;
}

std::optional<Format> inputs_of(const Use& use, const Usage& usage, const Gpu& gpu) {
  const Format& weights = use.scheme.weights;
  if (is_mxfp4(weights)) return mxfp4_inputs(use, usage, gpu);
  bool rounds = is_w8a8(use) || is_w4afp8(use);
  if (is_fp8(weights)) {
    rounds = gpu.has_fp8() && !(is_ada(gpu) && is_tiled(use) && !use.is_expert());
  } else if (is_nvfp4(weights)) {
    rounds = gpu.is_blackwell() || gpu.is_amd();  // On AMD's GPUs it emulates the rounding.
  } else if (weights.is_microscaled() && (use.is_expert() ? is_b200(gpu) : gpu.is_blackwell())) {
    return kMxfp8;  // Even where the checkpoint has floats for inputs.
  }
  return rounds ? use.scheme.inputs : std::nullopt;
}

// Experts get DeepGEMM only on the RTX 5090, since other kernels come first on Hopper and the B200.
bool uses_deep_gemm(const Use& use, const Usage& usage, const Gpu& gpu) {
  if (gpu.capability < 90 || (gpu.is_blackwell() && usage.is({"qwen3_5_text", "qwen3_5_moe_text"}))) return false;
  if (use.is_expert()) return gpu.is_blackwell() && !is_b200(gpu) && !usage.text_family.starts_with("gemma4");
  const int64_t rows = std::reduce(use.rows.begin(), use.rows.end());
  return usage.float_type != DType::kF16 && rows % 64 == 0 && use.cols % kTile == 0;
}

class Vllm final : public Engine {
 public:
  std::string_view name() const override { return "vllm"; }
  std::string_view title() const override { return "vLLM"; }
  std::string_view version() const override { return "0.36.0"; }

  Verdict judge_family(const Usage& usage) const override {
    // It had MPT until 0.28.
    if (usage.is({"mpt", "phi4_multimodal"}) || has_linear_blocks(usage)) {
      return refuses("it has no code for this form of the model type " + usage.family);
    }
    if (usage.family == "llama4_text" && std::ranges::any_of(usage.uses, &Use::stacked)) {
      return refuses("it reads the scales of Llama 4's stacked experts only in the multimodal model");
    }
    if (usage.is({"nemotron-nas", "phi4", "phi4mm"}) && !has_own_code(usage)) {
      return refuses("it reads this family's config.json only with the model's own code, and no auto_map names any");
    }
    if (contains(usage.head_sizes, 0) && !has_usual_latent_heads(usage)) {
      return refuses("its latent attention has no kernel for heads of these sizes");
    }
    return {};
  }

  Verdict judge(const Usage& usage, const Gpu& gpu, int ranks) const override {
    Verdict verdict = judge_attention(usage, gpu);
    verdict &= judge_renamed_mixers(usage);
    verdict &= judge_kimi_linear(usage);
    verdict &= judge_mistral4(usage);
    for (const Use& use : usage.uses) verdict &= judge_use(use, usage, gpu, ranks);
    return verdict;
  }

  int64_t finest_block(const Use& use, const Usage& usage) const override {
    if (reads_as(usage, mxfp4_layout())) return 1;  // It cuts GPT-OSS's experts unevenly, at whole blocks.
    const bool repeats_scales =
        is_tiled(use) ? reads_as(usage, fp8_layout()) : reads_as(usage, awq_layout()) || reads_as(usage, gptq_layout());
    const int64_t block = use.scheme.weights.block;
    return use.is_expert() && repeats_scales ? std::min(block, kSmallestGroup) : block;
  }

  // Given no list in the awq layout, it excludes whatever is under a module that has a float tensor of its own, such as
  // Gemma 4's layer_scalar.
  void clarify_exclusions(Plan& plan) const override {
    plan.safeguards.always_lists_exclusions |= std::ranges::any_of(plan.decisions, [](const Decision& own) {
      return own.scheme == nullptr && !own.tensor.name.ends_with(".weight") && !own.tensor.name.ends_with(".bias");
    });
  }

  Product product(const Use& use, const Usage& usage, const Gpu& gpu) const override {
    const Format& weights = use.scheme.weights;
    // Before Ada, the other layouts' linears keep each member's scale for its rows.
    const bool has_one_scale = gpu.has_fp8() || use.is_expert() || is_modelopt(usage);
    return {.inputs = inputs_of(use, usage, gpu),
            .power_of_two = is_tiled(use) && use.scheme.inputs && uses_deep_gemm(use, usage, gpu),
            .unifies_scales = is_fp8(weights) && weights.block == 0 && use.scheme.inputs && has_one_scale};
  }

  // FlashInfer leaves the queries as they are, except on the B200. FlashAttention, which Hopper has for an FP8 cache,
  // and Triton's kernel round them.
  CacheRun cache_run(const Usage& usage, const Gpu& gpu) const override {
    const bool is_fp8_cache = usage.cache != nullptr && usage.cache->format == kFp8;
    const bool gets_flashinfer = prefers_flashinfer(usage, gpu) && (!is_hopper(gpu) || has_image_prefix(usage));
    const bool rounds = is_b200(gpu) || (is_fp8_cache && !gpu.is_amd() && !gets_flashinfer);
    return {.queries = rounds ? CacheRun::Queries::kAtOne : CacheRun::Queries::kFloats};
  }

  // ModelOpt wrote only its own file until 0.31, and vLLM recognizes such a checkpoint by the producer's name.
  std::string overlooks_config(const Checkpoint& checkpoint) const override {
    const Declaration& first = checkpoint.declarations[0];
    const std::string file = Path(first.file).filename();
    if (first.layout != &modelopt_layout() || checkpoint.declarations.size() > 1 ||
        file != first.layout->traits().config_files[0] || first.producer.starts_with("modelopt")) {
      return "";
    }
    return fmt::format("it describes no quantization, and vLLM follows {} alone only if ModelOpt is its producer",
                       file);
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
    return either(list.exact(unit.name),
                  of_any_member(unit, [&](const std::string& name) { return list.exact(name); }));
  }

  bool expects_codes(const ExclusionList& list, const EngineModule& unit) const override {
    return list.expects_codes(unit) || (unit.role == Role::kHead && list.is_of(modelopt_layout()));
  }

  bool counts_unstored_members() const override { return true; }

  std::string_view serve_command() const override { return "vllm serve"; }
  std::string serve_options(const Usage& usage, const Gpu* gpu, int ranks) const override {
    std::string options = ranks > 1 ? " --tensor-parallel-size " + std::to_string(ranks) : "";
    // Not every layout's config turns the cache on.
    if (usage.cache != nullptr && usage.cache->format == kFp8) options += " --kv-cache-dtype fp8";
    if ((gpu == nullptr || is_hopper(*gpu)) && asks_for_marlin_experts(usage)) options += " --moe-backend marlin";
    if ((gpu == nullptr || gpu->capability >= 90) && asks_for_marlin_mxfp4(usage)) {
      options += " --kernel-config.linear_backend_per_quant.mxfp4 marlin";
    }
    // Kimi's tokenizer is code of its own.
    if (usage.is({"nemotron-nas", "phi4", "phi4mm", "kimi_k2", "kimi_k25", "kimi_linear"}) && has_own_code(usage)) {
      options += " --trust-remote-code";
    }
    return options;
  }
};

}  // namespace vllm_rules

const Engine& vllm() {
  static const vllm_rules::Vllm kEngine;
  return kEngine;
}

}  // namespace tare
