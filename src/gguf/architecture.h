// What each of llama.cpp's architectures takes, and how its keys become a config.json.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gguf/gguf_model.h"

namespace tare {

class StoredModel;

struct GgufArchitecture {
  enum Feature : uint32_t {
    // Its RoPE rotates neighbouring channels where the families' rotates halves, so queries and keys are reordered.
    kPermutes = 1U << 0,
    kPartialRope = 1U << 1,   // RoPE may leave a part of each head alone.
    kRopeFreqs = 1U << 2,     // It divides the frequencies by the tensor rope_freqs.
    kLongRope = 1U << 3,      // It does so by rope_factors_short or rope_factors_long.
    kAxisSections = 1U << 4,  // It has M-RoPE.
    kInterleavedAxes = 1U << 5,
    kSquareAttention = 1U << 6,  // The heads together are as wide as the stream.
    kNoInputBias = 1U << 7,
    kOutputBias = 1U << 8,
    kMlpBias = 1U << 9,
    kFusedMlp = 1U << 10,      // ffn_up holds the gate and then up.
    kFusedExperts = 1U << 11,  // It is written with ffn_gate_up_exps.
    kOwnHead = 1U << 12,       // It needs output.weight even where that is the embedding.
    kTiedHead = 1U << 13,
    kFoldsScales = 1U << 14,  // The factors of the embedding and of the logits are multiplied into the weights.
    kNoRope = 1U << 15,
  };

  // `keys` lack the architecture's name.
  using AddKeys = void (*)(const Field& config, const Model& model, Json& keys);

  std::string_view name;
  std::vector<std::string_view> families;
  uint32_t features = 0;
  // Every so many layers have no sliding window, unless a key says otherwise. If this is 0, it ignores windows.
  int64_t window_period = 0;
  double log_multiplier_unit = 0;  // rope.scaling.yarn_log_multiplier is this times mscale_all_dim, or is ignored.
  std::pair<std::string_view, std::string_view> renamed;  // These are a tensor's usual name, and its name here.
  // This JSON holds a setting of the published models that llama.cpp only approximates, and that is not refused.
  std::string_view approximated = "{}";
  bool (*suits)(const Model& model) = nullptr;  // It chooses among the architectures of one family.
  AddKeys add_keys = nullptr;                   // Most keys follow from the blocks; see keys.cc.
  // It names the family, and completes the config that StoredModel has begun.
  void (*read)(StoredModel& stored) = nullptr;

  bool has(Feature feature) const { return (features & feature) != 0; }
};

inline constexpr std::pair kMlpNormAfterAttention{"ffn_norm.weight", "post_attention_norm.weight"};

std::vector<GgufArchitecture> dense_architectures();
std::vector<GgufArchitecture> expert_architectures();
std::vector<GgufArchitecture> recurrent_architectures();

// Returns a layer's first block of that kind, or null.
template <class Kind>
const Kind* block_in(const Layer& layer) {
  for (const Branch& branch : layer) {
    if (const Kind* block = branch.block.as<Kind>()) return block;
  }
  return nullptr;
}

// Returns the index of the first layer with such a block, or else the number of layers.
template <class Kind>
int64_t first_layer_with(const Model& model) {
  return std::ranges::find_if(model.layers, block_in<Kind>) - model.layers.begin();
}

template <class Kind>
const Kind* block_in(const Model& model) {
  const int64_t layer = first_layer_with<Kind>(model);
  return layer < std::ssize(model.layers) ? block_in<Kind>(model.layers[layer]) : nullptr;
}

// Each fills in its part of the description. The keys do not have the architecture's name yet.
void add_gguf_keys(const GgufArchitecture& architecture, const Model& model, GgufModel& described);
void add_gguf_tensors(const GgufArchitecture& architecture, const Model& model, const StoredModel* stored,
                      GgufModel& described);

// Names the first setting in which the models compute differently within the second's context, or returns "". Their
// tensors are compared apart from this.
std::string first_difference(const GgufArchitecture& architecture, const Model& source, const Model& restored);

}  // namespace tare
