// Gemma 3, with its vision tower.
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return llava_model(config, "gemma3_text"); }

}  // namespace

Family gemma3() { return {.name = "gemma3", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
