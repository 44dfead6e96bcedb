// Gemma 3, with its vision tower.
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) {
  Model model = llava_model(config, "gemma3_text");
  // transformers 5 leaves a level out of the tower's names that vLLM insists on.
  for (const std::string part : {"embeddings.", "encoder.", "post_layernorm.", "head."}) {
    model.renames.emplace_back("vision_tower." + part, "vision_tower.vision_model." + part);
  }
  return model;
}

}  // namespace

Family gemma3() { return {.name = "gemma3", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
