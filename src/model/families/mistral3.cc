// Mistral Small 3, with its vision tower.
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return llava_model(config, "mistral"); }

}  // namespace

Family mistral3() { return {.name = "mistral3", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
