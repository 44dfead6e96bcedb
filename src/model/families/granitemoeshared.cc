// Granite with experts and a shared MLP.
#include "model/families/common/granite.h"
#include "model/family.h"

namespace tare::families::granitemoeshared {

Model declare(const Field& config) {
  const Attention attention = granite_attention(config);
  return granite_model(
      config, [&](int64_t /*index*/) { return Block("self_attn", attention); },
      granite_mixture(config, config["shared_intermediate_size"]));
}

Family family() { return {.name = "granitemoeshared", .defaults = kGraniteDefaults, .declare = declare}; }

}  // namespace tare::families::granitemoeshared
