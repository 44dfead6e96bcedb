// What a model is made of, as its blocks declare it from the config alone.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "formats/weight_source.h"

namespace tare {

enum class Role : uint8_t {
  kAttention,
  kMlp,
  kEmbedding,  // Linears around the embedding. Never quantized.
  kHead,       // Never quantized.
};

// The linears that read one input. Engines fuse them, so they share a format and their static scales.
struct Site {
  Role role;
  std::vector<MatrixSpec> linears;
  bool bias = false;
  std::string fused_module;  // What engines call the group, if it has several members.
};

struct Parameter {
  std::string name;
  Shape shape;
};

// The stored tensors that are no parameters.
struct Leftovers {
  std::vector<std::string> buffers;
  std::vector<std::string> unknown;
};

struct Inventory {
  std::vector<Parameter> parameters;  // Every tensor that must be stored, in the model's order.
  std::vector<Site> sites;
  std::vector<CacheSpec> caches;
  std::vector<std::string> buffers;  // Tensors that some checkpoints store, although the model needs none.

  void add(const Site& site);
  void add(const MatrixSpec& table) { parameters.push_back({table.weight_name(), table.stored_shape()}); }

  // An Error unless the source has every parameter, as floats of its shape.
  void require_in(const WeightSource& source, const std::string& folder) const;
  Leftovers leftovers(const WeightSource& source) const;
};

// Where in the model a block stands.
struct Scope {
  std::string prefix;
  int64_t width = 0;  // Of the residual stream.

  std::string name(std::string_view leaf) const;
  Scope operator/(std::string_view module) const { return {name(module), width}; }
  MatrixSpec linear(std::string_view module, int64_t outputs, int64_t inputs, bool transposed = false) const {
    return {name(module), outputs, inputs, transposed};
  }
};

}  // namespace tare
