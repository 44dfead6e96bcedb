// Kimi-K2.5 and later: Kimi-K2 with a vision tower.
#include "model/family.h"
#include "model/llama_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return llava_model(config, "deepseek_v3", {"vision_tower", "mm_projector"}); }

}  // namespace

Family kimi_k25() { return {.name = "kimi_k25", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
