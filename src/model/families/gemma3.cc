// Gemma 3, with its vision tower.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::gemma3 {

Model declare(const Field& config) {
  Model model = llava_model(config, "gemma3_text");
  // transformers 5 leaves a level out of the tower's names that vLLM insists on.
  for (const std::string part : {"embeddings.", "encoder.", "post_layernorm.", "head."}) {
    model.renames.emplace_back("vision_tower." + part, "vision_tower.vision_model." + part);
  }
  return model;
}

Family family() { return {.name = "gemma3", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::gemma3
