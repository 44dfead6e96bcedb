#include "model/blocks/norm.h"

#include <utility>

#include "model/operations.h"

namespace tare {

Norm Norm::named(std::string name) const {
  Norm norm = *this;
  norm.module = std::move(name);
  return norm;
}

SharedAbsorber Norm::absorber(const Scope& scope) const {
  if (!*this || !gain) return nullptr;
  return std::make_shared<Absorber>(Absorber{.tensor = scope.name(module + ".weight"),
                                             .bias = bias ? scope.name(module + ".bias") : "",
                                             .gain_offset = gain_offset,
                                             .passes_shifts = true});
}

SharedAbsorber Norm::absorber_of_heads(const Scope& scope, int64_t heads, int64_t size) const {
  Absorber shared = *absorber(scope);
  shared.head_size = shared.head_stride = size;
  shared.repeats = heads;
  return std::make_shared<Absorber>(std::move(shared));
}

void Norm::declare(const Scope& scope, int64_t size, Inventory& inventory) const {
  if (!*this) return;
  if (gain) inventory.parameters.push_back({scope.name(module + ".weight"), {size}, false, gain_offset});
  if (bias) inventory.parameters.push_back({scope.name(module + ".bias"), {size}});
}

void Norm::apply(const Scope& scope, int64_t size, Pass& pass, ConstMatrix in, Matrix out) const {
  Normalization how{
      .centred = centred, .epsilon = static_cast<float>(epsilon), .group = size, .gain_offset = gain_offset};
  const std::string gain_name = scope.name(module + ".weight");
  if (gain) how.gain = pass.weights().values(gain_name);
  if (bias) how.bias = pass.weights().values(scope.name(module + ".bias"));
  normalize(pass, in, how, gain_name, out);
}

}  // namespace tare
