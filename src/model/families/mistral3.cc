// Mistral Small 3, with its vision tower.
#include "model/families/common/llama.h"
#include "model/family.h"

namespace tare::families::mistral3 {

Model declare(const Field& config) { return llava_model(config, "mistral"); }

Family family() { return {.name = "mistral3", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::mistral3
