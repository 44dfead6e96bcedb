// Llama 4, with its vision tower.
#include "model/family.h"

namespace tare::family {
namespace {

Model declare(const Field& config) {
  return declare_text_model(config, "llama4_text").wrapped({"vision_model", "multi_modal_projector"});
}

}  // namespace

Family llama4() { return {.name = "llama4", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
