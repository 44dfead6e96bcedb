// Gemma 4's unified models, which embed pictures and sound without a tower.
#include "model/family.h"
#include "model/gemma4_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return gemma4_multimodal_model(config, "gemma4_unified_text"); }

}  // namespace

Family gemma4_unified() { return {.name = "gemma4_unified", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
