// Gemma 4, with its towers.
#include "model/families/common/gemma.h"
#include "model/family.h"

namespace tare::families::gemma4 {

Model declare(const Field& config) { return gemma4_multimodal_model(config, "gemma4_text"); }

Family family() { return {.name = "gemma4", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::gemma4
