// The predicates that several engines' rules share.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "base/lists.h"
#include "engines/engine.h"

namespace tare {

inline constexpr int64_t kTile = 128;  // The side of an FP8 tile, and of many kernels' tiles.

inline bool is_hopper(const Gpu& gpu) { return gpu.capability == 90; }
inline bool is_b200(const Gpu& gpu) { return gpu.capability == 100; }
inline bool is_turing(const Gpu& gpu) { return !gpu.has_bf16(); }

inline bool is_fp8(const Format& format) { return format.element == kE4M3 && !format.is_microscaled(); }
inline bool is_mxfp4(const Format& format) { return format.element == kE2M1 && !format.tensor_scale; }
inline bool is_nvfp4(const Format& format) { return format.element == kE2M1 && format.tensor_scale; }
inline bool is_fp8(const Use& use) { return is_fp8(use.scheme.weights); }
inline bool is_mxfp4(const Use& use) { return is_mxfp4(use.scheme.weights); }
inline bool is_nvfp4(const Use& use) { return is_nvfp4(use.scheme.weights); }
inline bool is_tiled(const Use& use) { return use.scheme.weights.block_rows > 1; }
inline bool is_fused(const Use& use) { return use.rows.size() > 1; }
inline bool has_byte_codes(const Use& use) { return use.scheme.weights.element.bits == 8; }
inline bool is_under_4_bits(const Format& weights) { return weights.element.bits < 4; }
inline bool suits_marlin(const Format& weights) {
  return !is_under_4_bits(weights) && contains(std::array{kWholeRow, 32, 64, 128}, weights.block);
}

// Whether config.json names this layout. Only TensorRT-LLM goes by hf_quant_config.json instead.
inline bool reads_as(const Usage& usage, const Layout& layout) {
  return (usage.restated ? &compressed_tensors_layout() : usage.layout) == &layout;
}
inline bool is_compressed(const Usage& usage) { return reads_as(usage, compressed_tensors_layout()); }
inline bool is_modelopt(const Usage& usage) { return reads_as(usage, modelopt_layout()); }

inline bool is_deepseek(const Usage& usage) {
  return usage.is({"deepseek_v3", "deepseek_v32", "kimi_k2", "kimi_k25", "glm_moe_dsa"});
}

// Granite and Falcon-H1 store their Mamba layers under this name, and both servers build them under another.
inline bool is_mamba(const Use& use) { return use.block == "mamba"; }
// Kimi Linear's queries, keys and values come with two small linears.
inline bool is_delta_attention(const Use& use) { return use.rows.size() == 5; }

// Whether a Nemotron-NAS model has replaced some block by one linear.
inline bool has_linear_blocks(const Usage& usage) {
  const auto is_block = [](const Use& use) { return use.name.starts_with("linear_"); };
  return std::ranges::any_of(usage.uses, is_block) || std::ranges::any_of(usage.floats, is_block);
}

inline bool has_own_code(const Usage& usage) { return find_member(usage.config.json(), "auto_map") != nullptr; }

inline std::string subject_of(const Use& use) { return (use.is_expert() ? "experts in " : "") + describe(use.scheme); }

}  // namespace tare
