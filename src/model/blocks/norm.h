// RMSNorm and LayerNorm.
#pragma once

#include <cstdint>
#include <string>

#include "model/block_api.h"

namespace tare {

struct Norm {
  std::string module;  // If this is empty there is no norm, and applying it changes nothing.
  double epsilon = 0;
  bool centred = false;  // LayerNorm subtracts the mean, and RMSNorm does not.
  bool gain = true;
  bool bias = false;
  float gain_offset = 0;  // Gemma stores its gains less 1.

  explicit operator bool() const { return !module.empty(); }
  Norm named(std::string name) const;

  SharedAbsorber absorber(const Scope& scope) const;  // The result is null if the norm has no gain.
  // This is for a norm whose one gain serves each of several heads.
  SharedAbsorber absorber_of_heads(const Scope& scope, int64_t heads, int64_t size) const;

  // The norm acts on each run of `size` columns, such as a head.
  void declare(const Scope& scope, int64_t size, Inventory& inventory) const;
  void apply(const Scope& scope, int64_t size, Pass& pass, ConstMatrix in, Matrix out) const;
  void apply(const Scope& scope, int64_t size, Pass& pass, Matrix values) const {
    if (*this) apply(scope, size, pass, values, values);
  }
};

inline Norm layer_norm(double epsilon) { return {.epsilon = epsilon, .centred = true, .bias = true}; }

}  // namespace tare
