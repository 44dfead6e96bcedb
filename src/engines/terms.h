// The terms that vLLM's rules and SGLang's share.
#pragma once

#include <string>

#include "engines/gpu.h"
#include "engines/usage.h"

namespace tare {

inline bool is_hopper(const Gpu& gpu) { return gpu.capability == 90; }
inline bool is_b200(const Gpu& gpu) { return gpu.capability == 100; }
inline bool is_turing(const Gpu& gpu) { return !gpu.has_bf16(); }

inline bool is_fp8(const Format& format) { return format.element == kE4M3 && !format.is_microscaled(); }
inline bool suits_marlin(const Format& weights) {
  return weights.block == kWholeRow || weights.block == 32 || weights.block == 64 || weights.block == 128;
}

// Both go by config.json, where TensorRT-LLM goes by hf_quant_config.json.
inline bool reads_as(const Usage& usage, const Layout& layout) {
  return (usage.restated ? &compressed_tensors_layout() : usage.layout) == &layout;
}

inline bool has_own_code(const Usage& usage) { return find_member(usage.config.json(), "auto_map") != nullptr; }

inline std::string subject_of(const Use& use) { return (use.is_expert() ? "experts in " : "") + describe(use.scheme); }

}  // namespace tare
