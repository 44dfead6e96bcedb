// What TensorRT-LLM's PyTorch back end loads. Its loader was not run: each rule is read from one of these files of
// NVIDIA/TensorRT-LLM, at the commit beside it, and names that file.
//
//   _arch_index.py            7fccbed   modeling_deepseekv3.py  44b9f49   weight_mapper.py             035555b
//   model_config.py           00458fc   modeling_glm.py         04f69cd   gemma4_weight_mapper.py      1a43c7d
//   quant_config_utils.py     21156a7   modeling_gpt_oss.py     047098b   nemotron_h_weight_mapper.py  05b033a
//   modeling_utils.py         00333ca   modeling_kimi_k25.py    010373d   qwen3_5_weight_mapper.py     0c5938d
//   linear.py                 6106504   modeling_llama.py       3e906a0   qwen3_moe_weight_mapper.py   16f1011
//   quantization.py (MoE)     00611fb   modeling_nemotron_h.py  a35c38f   qwen3_next_weight_mapper.py  2974b04
//   fused_moe_cutlass.py      954e6e6   modeling_phi3.py        f00d21a   fp8BlockScalingGemm.cpp      09cdd20
//   impl_contract.py          295125b   modeling_phi4mm.py      036c3dd   fp8_rowwise_gemm_template.h  fd96a08
//   quantization.md           03e27c7   modeling_starcoder2.py  08c952c   fpA_intB_gemm_template.h     03cff08
//   torch_custom_ops.py       a371b9f
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/lists.h"
#include "engines/terms.h"

namespace tare {
namespace tensorrt_llm_rules {

// _arch_index.py, for the families that tare has. The class that config.json names is what counts.
constexpr auto kArchitectures = std::to_array<std::string_view>({
    "DeciLMForCausalLM",
    "DeepseekV32ForCausalLM",
    "DeepseekV3ForCausalLM",
    "Exaone4ForCausalLM",
    "Gemma3ForCausalLM",
    "Gemma3ForConditionalGeneration",
    "Gemma4ForCausalLM",
    "Gemma4ForConditionalGeneration",
    "Gemma4UnifiedForConditionalGeneration",
    "Glm4MoeForCausalLM",
    "GlmMoeDsaForCausalLM",
    "GptOssForCausalLM",
    "KimiK25ForConditionalGeneration",
    "Llama4ForConditionalGeneration",
    "LlamaForCausalLM",
    "MiniMaxM2ForCausalLM",
    "Mistral3ForConditionalGeneration",
    "MistralForCausalLM",
    "MixtralForCausalLM",
    "NemotronHForCausalLM",
    "NemotronHPuzzleForCausalLM",
    "Phi3ForCausalLM",
    "Phi4MMForCausalLM",
    "Qwen2ForCausalLM",
    "Qwen2ForProcessRewardModel",
    "Qwen2ForRewardModel",
    "Qwen3ForCausalLM",
    "Qwen3MoeForCausalLM",
    "Qwen3NextForCausalLM",
    "Qwen3_5ForCausalLM",
    "Qwen3_5ForConditionalGeneration",
    "Qwen3_5MoeForCausalLM",
    "Qwen3_5MoeForConditionalGeneration",
    "Starcoder2ForCausalLM",
});

// The families whose usual class is not among those.
constexpr auto kAbsentFamilies = std::to_array<std::string_view>({"deepseek_v2",
                                                                  "ernie4_5",
                                                                  "ernie4_5_moe",
                                                                  "falcon_h1",
                                                                  "gemma",
                                                                  "gemma2",
                                                                  "gemma4_unified_text",
                                                                  "glm",
                                                                  "glm4",
                                                                  "glm4_moe_lite",
                                                                  "gpt2",
                                                                  "granite",
                                                                  "granitemoe",
                                                                  "granitemoehybrid",
                                                                  "granitemoeshared",
                                                                  "lfm2",
                                                                  "lfm2_moe",
                                                                  "llama4_text",
                                                                  "ministral",
                                                                  "ministral3",
                                                                  "mistral4",
                                                                  "mpt",
                                                                  "olmo2",
                                                                  "olmo3",
                                                                  "opt",
                                                                  "phi4_multimodal",
                                                                  "smollm3"});

struct Kernel {
  std::string_view scheme;
  // A mark each for Ampere, Ada, Hopper, the B200 and the RTX 5090: y where it runs, - where it does not, and ? where
  // the source does not say.
  std::string_view gpus;
  int64_t cols = 1;  // Each rank's inputs and outputs are multiples of these.
  int64_t rows = 1;
  bool checks_shape = true;  // If false, other shapes may work too.
};

// get_quant_method in linear.py, the kernels' own files, and the table of GPUs in quantization.md. Before Blackwell,
// NVFP4 runs only if a YAML file asks for Marlin. Versions of torch_custom_ops.py differ over INT4 on Blackwell.
constexpr auto kLinearKernels = std::to_array<Kernel>({
    {"FP8", "-yyyy", 16, 16, false},
    {"FP8_PER_CHANNEL_PER_TOKEN", "-yy?y", 16, 16, false},
    {"FP8_BLOCK_SCALES", "-yyyy", 16, 16},
    {"MXFP8", "yyyy?", 32, 32, false},
    {"NVFP4", "---yy"},
    {"NVFP4_AWQ", "---yy"},
    {"W4A16_NVFP4", "yyyyy"},
    {"W4A8_MXFP4_FP8", "---y?", 32, 32, false},
    {"W4A8_MXFP4_MXFP8", "---y?", 32, 32, false},
    {"W8A16", "yyy??", 64, 8},
    {"W4A16", "yyy??", 64, 16},
    {"W4A16_AWQ", "yyy??", 64, 16},
    {"W4A8_AWQ", "-yy??", 128, 16},
});

// The table in fused_moe_cutlass.py, and the back ends that resolve_moe_backend in model_config.py prefers to it.
constexpr auto kExpertKernels = std::to_array<Kernel>({
    {"FP8", "-yyyy", 16, 16, false},
    {"FP8_BLOCK_SCALES", "--yyy", 128, 128},
    {"MXFP8", "---?-"},
    {"NVFP4", "---yy"},
    {"NVFP4_AWQ", "---??"},
    {"W4A16_NVFP4", "yyyyy"},
    {"W4A8_MXFP4_FP8", "---?-"},
    {"W4A8_MXFP4_MXFP8", "---yy", 128, 128, false},
    {"W8A16", "yyyyy", 64, 64, false},
    {"W4A8_AWQ", "-?y--", 128, 128},
});

// GPT-OSS's experts, whose biases few kernels take. These pad any shape.
constexpr auto kBiasedExpertKernels = std::to_array<Kernel>({{"W4A16_MXFP4", "--yyy"}, {"NVFP4", "---y-"}});

constexpr Kernel kNvfp4Cache{"NVFP4", "---y?"};

const Kernel* kernel_for(const Use& use, const Usage& usage) {
  std::span<const Kernel> kernels = kLinearKernels;
  if (use.is_expert()) kernels = kExpertKernels;
  if ((use.is_expert() && use.biased) || usage.layout == &mxfp4_layout()) kernels = kBiasedExpertKernels;
  const auto kernel = std::ranges::find(kernels, use.scheme.name, &Kernel::scheme);
  return kernel != kernels.end() ? &*kernel : nullptr;
}

std::string scheme_name_of(const Use& use) { return (use.is_expert() ? "experts in " : "") + use.scheme.name; }

bool is_int4(const Use& use) { return use.scheme.weights.element == kInt4; }
// Its loaders go by the name of a scheme, and know NVFP4 weights only under these.
bool is_named_nvfp4(const Use& use) { return use.is({"NVFP4", "NVFP4_AWQ", "W4A16_NVFP4"}); }
bool is_qkv_group(const Use& use) { return use.is_qkv() && is_fused(use) && use.name == "q_proj"; }
bool is_phi(const Usage& usage) { return usage.is({"phi3", "phi4", "phi4mm"}); }

// Codes of a byte each fit a layer that was built for others, so nothing fails. Packed ones do not.
Verdict mistakes(const Use& use, std::string reason, std::string spare = "") {
  return fails(has_byte_codes(use), std::move(reason), std::move(spare));
}

// quant_config_utils.py reads NVFP4 too, but linear.py does not know its tensors' names.
Verdict judge_compressed_tensors(const Use& use, const Usage& usage) {
  if (use.is({"W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN"}) && !use.is_expert()) {
    return misreads("it mistakes INT8 with a scale per channel for FP8");
  }
  if (!use.is({"FP8_PER_CHANNEL_PER_TOKEN", "FP8_BLOCK_SCALES"})) {
    return refuses("it takes only FP8 per channel or in tiles from compressed-tensors");
  }
  return usage.is_mixed() ? not_known("its versions differ over several schemes in compressed-tensors") : Verdict();
}

// load_hf_quant_config in model_config.py.
Verdict judge_fp8(const Use& use) {
  if (is_tiled(use)) return {};
  if (use.scheme.has_static_inputs() && !use.is_expert()) {
    return not_known("it takes FP8 per tensor in this layout for FP8 in tiles");
  }
  return misreads("it drops the scales of FP8 per tensor in this layout");
}

Verdict judge_layout(const Use& use, const Usage& usage) {
  const Layout* layout = usage.layout;
  if (layout == &modelopt_layout() || layout == &mxfp4_layout()) return {};
  if (layout == &compressed_tensors_layout()) return judge_compressed_tensors(use, usage);
  if (layout == &fp8_layout()) return judge_fp8(use);
  return refuses(fmt::format("it has no loader for the {} layout", layout->name()));
}

// linear.py, and fpA_intB_gemm_template.h for the groups.
Verdict judge_linear(const Use& use) {
  const Format& weights = use.scheme.weights;
  if (use.role == Role::kHead) return not_known("its versions differ over a quantized head");
  if (is_tiled(use) && weights.block_rows != weights.block) return refuses("it takes only tiles of 128 x 128");
  if (!use.is({"W4A16_AWQ", "W4A8_AWQ", "NVFP4_AWQ"})) return {};
  if (is_fused(use) && use.pre_scaled && (use.is({"W4A16_AWQ"}) || (is_named_nvfp4(use) && use.is_qkv()))) {
    return misreads("it drops the pre_quant_scale of a fused layer");
  }
  if (!is_int4(use)) return {};
  if (weights.block != 128 && (weights.block != 64 || use.scheme.inputs)) {
    return refuses(fmt::format("its kernel for {} takes groups of {}, not of {}", use.scheme.name,
                               use.scheme.inputs ? "128" : "64 or 128", weights.block));
  }
  if (use.rows.size() == 1 && !use.pre_scaled) return refuses("it needs a pre_quant_scale for " + use.name);
  return {};
}

// quantization.py. Only the mapper of Qwen3.5 gives ModelOpt's tile scales the name that it looks for.
Verdict judge_experts(const Use& use, const Usage& usage) {
  const bool is_gated = !usage.is({"nemotron_h"});
  if (!is_gated && (is_tiled(use) || is_int4(use))) {
    return refuses(fmt::format("it takes {} only with a gate", scheme_name_of(use)));
  }
  if (use.stacked && !use.biased && !use.is({"FP8", "NVFP4"})) {
    return not_known("it is known to take stacked experts only in FP8 and NVFP4");
  }
  if (is_tiled(use) && usage.layout != &fp8_layout()) {
    if (usage.is({"qwen3_5_moe_text"}) && usage.layout == &modelopt_layout() && !usage.is_mixed()) return {};
    return misreads("it finds the scales of experts' tiles only in the fp8 layout");
  }
  if (!use.is({"W4A8_AWQ"})) return {};
  if (is_deepseek(usage)) return refuses("it takes this family's W4A8 experts only in a format of its own");
  if (use.scheme.weights.block != 128) return refuses("it takes W4A8 experts only in groups of 128");
  return use.pre_scaled || use.rows.empty() ? Verdict() : refuses("it needs each W4A8 expert's pre_quant_scale");
}

// modeling_deepseekv3.py joins q_a_proj and kv_a_proj_with_mqa itself, and copies only two kinds of scales.
Verdict judge_deepseek(const Use& use, const Usage& usage) {
  if (use.role == Role::kAbsorbed && usage.layout != &fp8_layout()) {
    return mistakes(use, "it takes a quantized kv_b_proj only from the fp8 layout");
  }
  if (use.role != Role::kLatentAttention || use.split != Split::kNone) return {};
  const bool is_pair = use.rows.size() > 1;
  const std::string spare = is_pair ? "fused_qkv_a_proj" : "kv_a_proj_with_mqa";
  const std::string layers = is_pair ? "q_a_proj and kv_a_proj_with_mqa" : "kv_a_proj_with_mqa";
  const bool copies = usage.layout == &fp8_layout() || (use.is({"NVFP4", "NVFP4_AWQ"}) && !usage.is_mixed());
  if (!copies || use.pre_scaled) {
    return fails(!is_int4(use), fmt::format("it drops the scales of {} in {}", layers, use.scheme.name), spare);
  }
  if (is_pair && use.rows[0] % 128 != 0)
    return mistakes(use, "it joins the scales of " + layers + " by 128 rows", spare);
  return {};
}

// modeling_gpt_oss.py has names of its own, which no exclusion matches. It knows that all but the experts are floats.
Verdict judge_gpt_oss(const Use& use, const Usage& usage) {
  if (usage.layout != &modelopt_layout()) return {};
  if (!use.is_expert()) return refuses("it builds GPT-OSS's attention as floats", "self_attn");
  if (has_byte_codes(use)) return misreads("it takes GPT-OSS's 8-bit codes for BF16 weights, and drops their scales");
  return use.is({"NVFP4"}) ? Verdict() : refuses("it takes GPT-OSS's experts only in NVFP4, or in the mxfp4 layout");
}

// modeling_phi3.py cuts these into their parts, and passes on only a weight_scale that is a number or a matrix with
// the codes' rows.
Verdict judge_phi(const Use& use, const Usage& usage) {
  if (use.name != "qkv_proj" && use.name != "gate_up_proj") return {};
  if (usage.layout == &fp8_layout()) return misreads("it drops the tile scales of Phi's qkv_proj and gate_up_proj");
  const bool has_flat_scales = use.scheme.weights.block == kWholeRow && usage.layout == &modelopt_layout();
  if (is_tiled(use) || is_int4(use) || has_flat_scales) {
    return refuses(fmt::format("it cannot cut Phi's qkv_proj and gate_up_proj apart in {}", use.scheme.name));
  }
  return use.pre_scaled ? misreads("it drops the pre_quant_scale of Phi's " + use.name) : Verdict();
}

// The mappers of Nemotron-H, Qwen3-Next and Qwen3.5 reorder the rows of a recurrent block's inputs, and of every
// tensor beside them that is more than a number.
Verdict judge_recurrent(const Use& use, const Usage& usage) {
  if (!use.name.starts_with("in_proj")) return {};
  const bool is_mamba = use.name == "in_proj";
  const bool is_pair = use.rows.size() > 1;
  const std::string spare = is_mamba ? "in_proj" : "in_proj_qkvz";
  const bool moves_tiles = usage.layout == &fp8_layout() || (is_pair && usage.layout == &modelopt_layout());
  if (is_int4(use) || (is_pair && is_named_nvfp4(use)) ||
      (!is_mamba && (use.pre_scaled || (is_tiled(use) && !moves_tiles)))) {
    return refuses(fmt::format("it cannot reorder the rows of {} in {}", use.name, use.scheme.name), spare);
  }
  if (!is_pair) return {};
  if (usage.is_mixed() && !use.is({"FP8"})) {
    return {Answer::kNotKnown, "in a mix of schemes it is known to take in_proj_qkv only in FP8", spare};
  }
  return use.unequal_scales && !usage.is_mixed() ? misreads("it gives in_proj_z the scale of in_proj_qkv", spare)
                                                 : Verdict();
}

Verdict judge_in_family(const Use& use, const Usage& usage) {
  if (is_deepseek(usage)) return judge_deepseek(use, usage);
  if (usage.is({"gpt_oss"})) return judge_gpt_oss(use, usage);
  if (is_phi(usage)) return judge_phi(use, usage);
  if (is_qkv_group(use) && use.rows.size() == 2) {
    // gemma4_weight_mapper.py. No pattern names those layers alone.
    return mistakes(use, "where keys serve as values, it copies their codes but not their scales", "qkv_proj");
  }
  return judge_recurrent(use, usage);
}

// apply_layerwise_quant_config in modeling_utils.py matches exact names, and exclusions go by its own names too.
Verdict judge_names(const Usage& usage) {
  const bool is_mixed = usage.is_mixed();
  const auto is_singled_out = [&](Role role) {
    return (is_mixed && std::ranges::count(usage.uses, role, &Use::role) > 0) ||
           std::ranges::count(usage.floats, role, &Use::role) > 0;
  };
  if (usage.is({"starcoder2"}) && is_singled_out(Role::kMlp)) {
    return mistakes(usage.uses[0], "it renames c_fc and c_proj, so the config's entries for them match nothing");
  }
  if ((usage.is({"qwen3_5_text"}) && is_singled_out(Role::kMlp)) ||
      (usage.is({"gemma4_text"}) && is_singled_out(Role::kExpert))) {
    return not_known("it renames this family's MLPs or experts, so the config's entries for them may match nothing");
  }
  if (is_mixed && usage.is({"glm4_moe", "gpt_oss"})) return refuses("it takes only one scheme in this family");
  if (is_mixed && usage.lists_only_wrapped) {
    return not_known("quantized_layers has only names with the wrapper's prefix, which it strips for few families");
  }
  return {};
}

Verdict judge_float_layers(const Usage& usage) {
  // modeling_llama.py builds Llama 4's experts for stacks.
  if (usage.split_stacks) return refuses("it takes this family's experts only in stacks, as modelopt holds them");
  if (usage.is({"gpt_oss"}) && usage.has_float_experts()) return refuses("it cannot exclude GPT-OSS's experts");
  // model_config.py always excludes it there, which modeling_deepseekv3.py takes as a sign to decode it.
  if (usage.layout == &fp8_layout() && std::ranges::count(usage.floats, Role::kAbsorbed, &Use::role) > 0) {
    return refuses("it expects kv_b_proj in FP8 too in this layout");
  }
  return {};
}

// Only these methods of linear.py have a place for the scales of an NVFP4 cache.
Verdict judge_cache(const Usage& usage) {
  if (usage.cache == nullptr || usage.cache->format == kFp8) return {};
  if (usage.cache->format != kNvfp4) return refuses("its quantized KV caches are FP8 and NVFP4");
  const auto lacks_place = [](const Use& use) { return is_qkv_group(use) && !is_named_nvfp4(use) && !use.is({"FP8"}); };
  return std::ranges::any_of(usage.uses, lacks_place)
             ? refuses("an NVFP4 cache needs attention in FP8, NVFP4 or floats")
             : Verdict();
}

// Judges what holds on every GPU. One error stops the whole load, and then no layer is misread or worth sparing.
Verdict judge_checkpoint(const Usage& usage) {
  std::vector<Verdict> verdicts{judge_cache(usage)};
  for (const Use& use : usage.uses) {
    Verdict verdict = judge_layout(use, usage);
    if (verdict.answer < Answer::kRefuses) {
      // A family's own code comes first, and may never reach the layer's loader.
      if (Verdict own = judge_in_family(use, usage); !own.loads()) {
        verdict = std::move(own);
      } else if (kernel_for(use, usage) == nullptr) {
        verdict = refuses("it has no loader for " + scheme_name_of(use));
      } else {
        verdict &= use.is_expert() ? judge_experts(use, usage) : judge_linear(use);
      }
    }
    verdicts.push_back(std::move(verdict));
  }
  if (!usage.uses.empty()) append(verdicts, {judge_float_layers(usage), judge_names(usage)});
  return *std::ranges::max_element(verdicts, {}, [](const Verdict& verdict) {
    return std::tuple(verdict.answer >= Answer::kRefuses && verdict.spare.empty(),
                      verdict.answer == Answer::kRefuses && verdict.spare.empty(), verdict.answer);
  });
}

Verdict judge_gpu(const Kernel& kernel, const std::string& subject, const Gpu& gpu) {
  constexpr std::array kGenerations{89, 90, 100, 120};
  const char mark = kernel.gpus[std::ranges::upper_bound(kGenerations, gpu.capability) - kGenerations.begin()];
  if (mark == '-') return refuses(fmt::format("it has no kernel for {} on the {}", subject, gpu.name));
  return mark == '?' ? not_known(fmt::format("its source does not say if {} can run on the {}", subject, gpu.name))
                     : Verdict();
}

// It builds the model in config.json's type. quantization.py reinterprets W4A8 experts' scales as BF16.
Verdict judge_float_type(const Use& use, DType type) {
  if (type != DType::kBf16 && (is_tiled(use) || (use.is_expert() && is_int4(use)))) {
    return refuses(fmt::format("it runs {} only in a BF16 model", scheme_name_of(use)));
  }
  if (type != DType::kF32 || use.is({"FP8"})) return {};
  if (use.is_expert() || use.is({"NVFP4", "NVFP4_AWQ", "W4A16_AWQ", "W4A8_AWQ"})) {
    return refuses(fmt::format("it runs {} only in a BF16 or F16 model", scheme_name_of(use)));
  }
  return not_known("it keeps an F32 model in F32, which few of its kernels take");
}

int64_t key_heads(const Usage& usage) {
  int64_t fewest = INT64_MAX;
  for (const HeadCounts& heads : usage.head_counts) fewest = std::min(fewest, heads.keys);
  return fewest;
}

// Returns each member's outputs on one rank.
std::vector<int64_t> rows_on_rank(const Use& use, const Usage& usage, int ranks) {
  std::vector<int64_t> rows = use.rows;
  for (size_t i = 0; i < rows.size() && use.split == Split::kOutputs; ++i) {
    rows[i] /= i > 0 && is_qkv_group(use) ? std::min<int64_t>(ranks, key_heads(usage)) : ranks;
  }
  return rows;
}

Verdict judge_shape(const Use& use, const Kernel& kernel, const Usage& usage, const Gpu& gpu, int ranks) {
  if (use.rows.empty() || (use.is_expert() && use.biased)) return {};
  const std::vector<int64_t> rows = rows_on_rank(use, usage, ranks);
  const int64_t cols = use.split == Split::kInputs ? use.cols / ranks : use.cols;
  const bool is_cut = ranks > 1 && use.split != Split::kNone;
  Verdict verdict;
  const auto require = [&](int64_t size, int64_t multiple, std::string_view side) {
    if (size % multiple == 0) return;
    verdict &= {kernel.checks_shape ? Answer::kRefuses : Answer::kNotKnown,
                fmt::format("its kernel for {} takes {} in multiples of {}, and {} has {}", scheme_name_of(use), side,
                            multiple, use.name, size)};
  };
  const int64_t all_rows = std::reduce(rows.begin(), rows.end());
  require(cols, kernel.cols, "inputs");
  require(all_rows, kernel.rows, "outputs");
  if (is_tiled(use)) {
    // fp8BlockScalingGemm.cpp. A partial tile can only come last, since linear.py joins and cuts scales by tiles.
    if (gpu.capability != 90) require(cols, 128, "inputs");
    const bool is_whole = use.is_expert() || (is_cut && use.split == Split::kOutputs);
    for (size_t i = 0; i + (is_whole ? 0 : 1) < rows.size(); ++i) require(rows[i], 128, "outputs");
  }
  if (is_named_nvfp4(use) && is_cut && use.split == Split::kInputs) require(cols, 32, "inputs");
  // impl_contract.py: padding would move the border between the gate's rows and up's.
  const bool has_gate = use.split == Split::kOutputs && (rows.size() > 1 || use.stacked);
  if (use.is_expert() && use.is({"NVFP4"}) && has_gate) require(all_rows / 2, 64, "outputs");
  return verdict;
}

// Where ranks outnumber the key heads, weight_mapper.py repeats those heads' codes, but few kinds of their scales.
bool repeats_scales(const Use& use, const Usage& usage) {
  if (use.is({"FP8"})) return true;
  if (is_tiled(use)) {
    return usage.layout == &fp8_layout() && usage.is({"qwen3_moe", "qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"});
  }
  if (usage.is({"nemotron_h"})) return !is_int4(use);
  return is_named_nvfp4(use) && !usage.is({"glm4_moe"});
}

Verdict judge_ranks(const Usage& usage, int ranks) {
  if (ranks == 1) return {};
  if (usage.is({"nemotron_h"}) && ranks > 8) return refuses("it splits Nemotron-H over at most 8 ranks");
  // modeling_phi3.py repeats no heads.
  if (is_phi(usage) && ranks > key_heads(usage)) return refuses("it needs a key head for each rank");
  for (const Use& use : usage.uses) {
    if (is_qkv_group(use) && ranks > key_heads(usage) && !repeats_scales(use, usage)) {
      return refuses(fmt::format("it needs a key head for each rank in {}", use.scheme.name));
    }
    if (use.name == "in_proj" && is_tiled(use)) return misreads("it reorders Mamba's rows, but not their tiles");
  }
  // modeling_glm.py has the all-reduce round a dense MLP's inputs, whether or not that is quantized.
  const auto is_dense_mlp = [](const Use& use) { return use.role == Role::kMlp && use.block == "mlp"; };
  if (usage.is({"glm4_moe"}) && std::ranges::any_of(usage.uses, is_named_nvfp4) &&
      std::ranges::any_of(usage.floats, is_dense_mlp)) {
    return refuses("it expects the dense MLPs in NVFP4 too");
  }
  return {};
}

class TensorRtLlm final : public Engine {
 public:
  std::string_view name() const override { return "trtllm"; }
  std::string_view title() const override { return "TensorRT-LLM"; }
  std::string_view version() const override { return "1.4"; }

  Verdict judge_family(const Usage& usage) const override {
    if (usage.is({"cohere2", "deepseek_v4", "hunyuan_v1_dense", "hunyuan_v1_moe", "kimi_linear", "qwen2_moe",
                  "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe", "seed_oss"}) ||
        (usage.family == "mistral3" && usage.is({"ministral3", "mistral4"}))) {
      return not_known("it has code for this family, from which tare has no rules");
    }
    const bool is_named = !usage.architecture.empty();
    const bool has_code =
        is_named ? contains(kArchitectures, usage.architecture) : !contains(kAbsentFamilies, usage.family);
    return has_code ? Verdict() : refuses("it has no code for " + (is_named ? usage.architecture : usage.family));
  }

  Verdict judge(const Usage& usage, const Gpu& gpu, int ranks) const override {
    if (gpu.capability < 80) return refuses("it needs an NVIDIA GPU of the Ampere generation or later");
    Verdict verdict = judge_checkpoint(usage);
    if (verdict.answer >= Answer::kRefuses) return verdict;
    if (usage.cache != nullptr && usage.cache->format == kNvfp4) {
      verdict &= judge_gpu(kNvfp4Cache, "an NVFP4 KV cache", gpu);
    }
    for (const Use& use : usage.uses) {
      const Kernel* kernel = kernel_for(use, usage);
      if (kernel == nullptr) continue;  // Its family's verdict is that nothing is known of it.
      verdict &= judge_gpu(*kernel, scheme_name_of(use), gpu);
      verdict &= judge_float_type(use, usage.float_type);
      verdict &= judge_shape(use, *kernel, usage, gpu, ranks);
    }
    if (is_deepseek(usage) && gpu.capability < 90) {
      verdict &= not_known("its latent attention is known to run only on Hopper and Blackwell");
    }
    return verdict &= judge_ranks(usage, ranks);
  }

  // It refuses a scheme's name in small letters, which vLLM and tare take.
  void force_refusal(Safeguards& safeguards) const override { safeguards.lowercase_algo = true; }

  // linear.py, and get_mxfp4_quant_algo in model_config.py. Its default back ends for experts keep tile scales as they
  // are.
  Product product(const Use& use, const Usage& usage, const Gpu& gpu) const override {
    if (usage.layout == &mxfp4_layout() && gpu.is_blackwell()) return {kMxfp8};
    if (use.is({"MXFP8"}) && !gpu.is_blackwell()) return {};
    return {.inputs = use.scheme.inputs,
            .power_of_two = is_tiled(use) && !use.is_expert() && gpu.is_blackwell(),
            .unifies_scales = use.is({"FP8"})};
  }

  // linear.py keeps the stored scales only for an NVFP4 cache, and modeling_phi3.py does not pass them on. From Ada on,
  // attention multiplies in FP8 whenever the cache is quantized.
  CacheRun cache_run(const Usage& usage, const Gpu& gpu) const override {
    return {.reads_scales = usage.cache != nullptr && usage.cache->format == kNvfp4 && !is_phi(usage),
            .queries = gpu.has_fp8() ? CacheRun::Queries::kAtOne : CacheRun::Queries::kFloats};
  }

  // It prefers hf_quant_config.json, as tare does.
  const Declaration& follows(std::span<const Declaration> declarations) const override { return declarations[0]; }

  // In every layout, an entry is a glob or an expression for the module or for any above it, and "a.*" also names a.
  const std::string* excluder(const ExclusionList& list, const EngineModule& unit) const override {
    if (list.is_of(mxfp4_layout())) return list.as_layout_reads(unit);
    const auto matches = [&](const std::string& name) {
      const std::string* entry = list.by_pattern(name, true);
      for (std::string holder = name + '.'; entry == nullptr && holder.find('.') != std::string::npos;) {
        holder = parent_of(holder);
        entry = either(list.by_glob(holder), list.by_glob(holder + '.'));
      }
      return entry;
    };
    return either(matches(unit.name), unit.role == Role::kExpert ? nullptr : of_any_member(unit, matches));
  }

  std::string_view serve_command() const override { return "trtllm-serve"; }
  // It reads the cache's type from every layout's config but this one's.
  std::string serve_options(const Usage& usage, const Gpu* /*gpu*/, int ranks) const override {
    return (ranks > 1 ? " --tp_size " + std::to_string(ranks) : "") +
           (usage.cache != nullptr && usage.layout == &fp8_layout() ? " --kv_cache_dtype fp8" : "");
  }
};

}  // namespace tensorrt_llm_rules

const Engine& tensorrt_llm() {
  static const tensorrt_llm_rules::TensorRtLlm kEngine;
  return kEngine;
}

}  // namespace tare
