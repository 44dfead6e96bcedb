// Llama 4, with its vision tower.
#include "model/family.h"

namespace tare::families::llama4 {

Model declare(const Field& config) {
  return declare_text_model(config, "llama4_text").wrapped({"vision_model", "multi_modal_projector"});
}

Family family() { return {.name = "llama4", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::llama4
