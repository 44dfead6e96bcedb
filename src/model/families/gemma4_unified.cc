// Gemma 4's unified models, which embed pictures and sound without a tower.
#include "model/families/common/gemma.h"
#include "model/family.h"

namespace tare::families::gemma4_unified {

Model declare(const Field& config) { return gemma4_multimodal_model(config, "gemma4_unified_text"); }

Family family() { return {.name = "gemma4_unified", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::gemma4_unified
