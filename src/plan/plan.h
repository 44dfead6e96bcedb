#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_source.h"
#include "model/model.h"
#include "plan/recipe.h"

namespace tare {

// One tensor of the source, and what becomes of it.
struct Decision {
  TensorInfo tensor;
  std::optional<MatrixSpec> matrix;  // If it is a linear's weight.
  const Scheme* scheme = nullptr;    // Null if it is kept as floats.
  bool declared = true;              // Whether the model uses it.
};

// Every decision of a job, made from headers alone.
struct Plan {
  Recipe recipe;
  std::vector<Decision> decisions;    // In the model's order.
  std::vector<std::string> dropped;   // Source tensors that the output does not need.
  std::vector<std::string> excluded;  // What stays floats, as engines are to be told.
  std::vector<CacheSpec> caches;      // Those that get scales.
  bool quantizes_biased_experts = false;
  std::vector<std::string> warnings;
  std::unordered_map<std::string, const Scheme*> schemes;  // By module, for those that are quantized.

  // Null if the site is kept as floats.
  const Scheme* scheme_of(const Site& site) const;
};

// The source must hold every parameter of the inventory.
Plan make_plan(const Recipe& recipe, const Model& model, const Inventory& inventory, const WeightSource& source);

}  // namespace tare
