// GLM-4-0414 and GLM-Z1: GLM-4 with a norm after each block too.
#include "model/family.h"

namespace tare::families::glm4 {

Model declare(const Field& config) {
  Model model = glm::family().declare(config);
  for (Layer& layer : model.layers) {
    layer[0].output_norm = model.final_norm.named("post_self_attn_layernorm");
    layer[1].output_norm = model.final_norm.named("post_mlp_layernorm");
  }
  return model;
}

Family family() { return {.name = "glm4", .defaults = glm::family().defaults, .declare = declare}; }

}  // namespace tare::families::glm4
