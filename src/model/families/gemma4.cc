// Gemma 4, with its towers.
#include "model/family.h"
#include "model/gemma4_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return gemma4_multimodal_model(config, "gemma4_text"); }

}  // namespace

Family gemma4() { return {.name = "gemma4", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
