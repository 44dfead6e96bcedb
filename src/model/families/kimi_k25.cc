// Kimi-K2.5 and later: Kimi-K2 with a vision tower.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::kimi_k25 {

Model declare(const Field& config) {
  Model model = llava_model(config, "deepseek_v3", {"vision_tower", "mm_projector"});
  // transformers 5 saves these under names that the published checkpoints do not have.
  model.renames = {{"language_model.model.blocks.", "language_model.model.layers."},
                   {"model.mm_projector.", "mm_projector."},
                   {"vision_tower.encoder.patch_embed.", "vision_tower.patch_embed."}};
  return model;
}

Family family() { return {.name = "kimi_k25", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::kimi_k25
