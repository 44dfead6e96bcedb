// Granite: Llama with factors on the embedding, the scores, each block's output and the logits.
#include "model/families/common/granite.h"
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::granite {

Model declare(const Field& config) {
  const Attention attention = granite_attention(config);
  return granite_model(config, [&](int64_t /*index*/) { return Block("self_attn", attention); },
                       {"mlp", llama_mlp(config)});
}

Family family() { return {.name = "granite", .defaults = kGraniteDefaults, .declare = declare}; }

}  // namespace tare::families::granite
