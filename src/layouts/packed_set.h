// Finds the quantized linears and the cache scales among a checkpoint's tensors.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "layouts/declaration.h"
#include "layouts/packed_linear.h"
#include "model/inventory.h"

namespace tare {

struct PackedSet {
  std::map<std::string, std::shared_ptr<const PackedLinear>> linears;  // By module.
  std::map<std::string, StoredPart> cache_scales;                      // By tensor name.
  // Modules with codes that cannot be read: the declaration has no scheme for them, or none that tare implements.
  std::map<std::string, TensorInfo> unexplained;
  int64_t reading_memory = 0;

  // Whether a float tensor is decoded from codes rather than stored.
  bool stands_for_codes(const std::string& tensor) const;
  // Each is null if the scale is not stored.
  const StoredPart* key_scale(const CacheSpec& cache) const { return cache_scale(cache.keys, "k_scale"); }
  const StoredPart* value_scale(const CacheSpec& cache) const { return cache_scale(cache.values, "v_scale"); }
  // Looks under the projection and under its attention block, since engines take either.
  const StoredPart* cache_scale(const std::string& projection, const std::string& leaf) const;
};

// Whether a tensor scales keys or values, rather than queries or attention probabilities.
bool names_kv_scale(const std::string& name);

// Returns the module whose codes a tensor holds, by its name and type in any layout. The sizes are not set.
std::optional<MatrixSpec> holder_of_codes(const TensorInfo& tensor);

// Takes each quantized linear's parts and the cache's scales out of `tensors`, and puts in a tensor that reads as the
// linear's weight in `float_type`. The tensors are trusted over the exclusions, which may leave out what no engine
// quantizes. A linear that the inventory lacks gets its size from its codes. The declaration learns of what only the
// tensors show to be unsupported.
PackedSet take_packed(Declaration& declaration, const Inventory& inventory, DType float_type, TensorSet& tensors,
                      const Complain& complain);

}  // namespace tare
