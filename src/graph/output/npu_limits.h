// What the manual of Pulsar2 7.0 rules out on an NPU: the operators, attributes and types that it cannot compile.
#pragma once

#include "graph/quantize/placement.h"

namespace tare {

struct NpuLimits {
  std::string chip;
  std::map<std::string, std::vector<std::string>> breaches;  // It maps each rule to the nodes or inputs that break it.
};

// `placement` is null for a model that was quantized already. `shapes` has those that are known.
NpuLimits npu_limits(const BuildConfig& config, const Structure& structure, const Placement* placement,
                     const std::unordered_map<std::string, Shape>& shapes);

}  // namespace tare
