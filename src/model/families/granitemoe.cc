// Granite with experts.
#include "model/families/common/granite.h"
#include "model/family.h"

namespace tare::families::granitemoe {

Model declare(const Field& config) {
  const Attention attention = granite_attention(config);
  return granite_model(
      config, [&](int64_t /*index*/) { return Block("self_attn", attention); },
      granite_mixture(config, Field(Json(), config.file())));
}

Family family() { return {.name = "granitemoe", .defaults = kGraniteDefaults, .declare = declare}; }

}  // namespace tare::families::granitemoe
