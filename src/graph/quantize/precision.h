// Resolves a config's layer_configs into a precision for each layer.
#pragma once

#include "formats/format.h"
#include "graph/config/config.h"
#include "graph/onnx/layers.h"

namespace tare {

// How the written file computes a layer that has weights.
enum class LinearKernel : uint8_t {
  kQdq,      // Its types are those of its Precision. The others have INT8 weights, and both of those types are kF32.
  kDynamic,  // MatMulInteger multiplies its input, which is rounded to U8 over its own range each time.
  kFloats,   // It computes in floats, with weights that are decoded when the model is loaded.
  kTable,    // It gathers codes, and decodes those.
  kBlocks,   // MatMulNBits multiplies floats by weights in blocks, of 4 or 8 bits.
};

inline constexpr int kShortestBlock = 16;  // MatMulNBits takes the powers of two from this on.

struct Precision {
  ElementType data = ElementType::kU8;
  ElementType weights = ElementType::kS8;
  ElementType output = ElementType::kNone;  // If this is kNone, the output may take the type that its consumers need.
  bool named = false;  // A rule chose it by name or op type. Otherwise data movement follows its consumers.
  LinearKernel kernel = LinearKernel::kQdq;
  Format blocks;
  bool shared = false;  // Another layer has the same weights, so they are neither smoothed nor solved.

  // Makes a layer that multiplies integers compute in floats. Its weights keep their size.
  void raise() {
    data = weights = ElementType::kF32;
    kernel = LinearKernel::kFloats;
  }
};

// The index is that of the layer in its Structure.
using Precisions = std::vector<Precision>;

// Whether Pulsar2's manual allows the layer FP32.
bool npu_takes_floats(const GraphLayer& layer);

// Call this before the model is rewritten, while it has all its names. A name that it lacks is an Error.
void check_layer_configs(BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings);

// Call this once the model is simplified, since a named node may have been folded into another.
void warn_of_lost_layers(const BuildConfig& config, const OnnxModel& model, std::vector<std::string>& warnings);

bool asks_for_16_bits(const BuildConfig& config);

// A rule by node name overrides one by op type, which overrides a range between tensors, which overrides the whole
// graph. Among equals the later rule wins. Ranges are followed in the graph `ranges`, which has the source's names.
Precisions resolve_precisions(const BuildConfig& config, const Structure& structure, const Graph& ranges);

}  // namespace tare
