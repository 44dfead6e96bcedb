// Reads and checks the config.json values that many families share.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "io/field.h"
#include "kernels/rows.h"
#include "model/blocks/attention.h"
#include "model/blocks/experts.h"
#include "model/blocks/mlp.h"
#include "model/model.h"

namespace tare {

inline constexpr int64_t kMaxDimension = 1 << 22;
inline constexpr int64_t kMaxHeadSize = 4096;
inline constexpr int64_t kMaxExperts = 4096;
inline constexpr int64_t kMaxLayers = 1024;

int64_t dimension(const Field& field, int64_t limit = kMaxDimension);
double positive(const Field& field);
double positive_or(const Field& field, double fallback);
// Refuses a setting that tare has no code for: one that is neither missing, null nor among `usual`.
void require_usual(const Field& field, const std::vector<Json>& usual);
Activation read_activation(const Field& field);

// Splits `width` equally among the heads, each of which has its own keys and values.
Heads equal_heads(const Field& count, int64_t width);
// Reads num_attention_heads, num_key_value_heads and head_dim.
Heads read_heads(const Field& config);

// Whether layer_types gives a layer the `local` kind of attention, or `otherwise` if the config has no such list.
bool is_sliding(const Field& config, int64_t layer, bool otherwise, std::string_view local = "sliding_attention");
// Returns a layer's entry in a list that has one for each layer.
Field layer_entry(const Field& list, int64_t layer);

// Reads experts with softmax routing, of which each token chooses num_experts_per_tok.
Experts read_experts(const Field& config, const Field& count, const Field& width);
// Whether a list of numbers, which may be missing, holds the layer's.
bool lists_layer(const Field& list, int64_t layer);

std::vector<Layer> make_layers(const Field& count, const std::function<Layer(int64_t index)>& layer);

}  // namespace tare
