#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

// A set of the programs that load checkpoints, one bit each.
using Engines = uint8_t;

inline constexpr Engines kTensorRtLlm = 1;
inline constexpr Engines kVllm = 2;
inline constexpr Engines kSglang = 4;
inline constexpr Engines kTransformers = 8;
inline constexpr Engines kAllEngines = 15;

struct Engine {
  std::string_view name;  // As --target takes it.
  std::string_view title;
  Engines bit;
};

inline constexpr auto kEngines = std::to_array<Engine>({{"trtllm", "TensorRT-LLM", kTensorRtLlm},
                                                        {"vllm", "vLLM", kVllm},
                                                        {"sglang", "SGLang", kSglang},
                                                        {"transformers", "transformers", kTransformers}});

// What loaders do to one family alone, and some layouts do not survive.
struct LoaderQuirks {
  bool reorders_heads = false;  // vLLM reorders the rows of queries and keys, in the tensors that it knows by name.
  bool renames_tile_scales = false;  // vLLM takes weight_scale_inv for the scale of a whole tensor.
  bool split_stacks = false;   // The experts are split, and transformers holds them so only for compressed-tensors.
  bool skips_experts = false;  // transformers leaves experts that are stored one by one at random values.
  bool refuses_cache_scales = false;  // transformers cannot place them, or wants them for a tower too.
};

inline std::vector<std::string> words_for(Engines engines, std::string_view Engine::* word) {
  std::vector<std::string> words;
  for (const Engine& engine : kEngines) {
    if ((engines & engine.bit) != 0) words.emplace_back(engine.*word);
  }
  return words;
}

inline std::vector<std::string> titles_of(Engines engines) { return words_for(engines, &Engine::title); }
inline std::vector<std::string> targets_of(Engines engines) { return words_for(engines, &Engine::name); }

}  // namespace tare
