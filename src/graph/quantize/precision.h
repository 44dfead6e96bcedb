// The types that layer_configs ask for.
#pragma once

#include "graph/config/config.h"
#include "graph/onnx/layers.h"

namespace tare {

struct Precision {
  ElementType data = ElementType::kU8;
  ElementType weights = ElementType::kS8;
  ElementType output = ElementType::kNone;  // Unless it is given, the output may take the type that its readers need.
  bool named = false;                       // By its name or its op type. Else a mover follows its readers.
};

// By layer.
using Precisions = std::vector<Precision>;

// Before the model is rewritten, while it has all its names: a name that it lacks is an Error.
void check_layer_configs(BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings);

// Once the model is simplified: a named node may have been folded into another.
void warn_of_lost_layers(const BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings);

bool asks_for_16_bits(const BuildConfig& config);

// A node's name beats its op type, that a range between tensors, and that the whole graph. Of equals the later wins.
// `ranges` is the graph that tensor ranges are followed in, and has the source's names.
Precisions resolve_precisions(const BuildConfig& config, const Structure& structure, const Graph& ranges);

}  // namespace tare
