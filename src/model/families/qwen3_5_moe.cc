// Qwen3.5 and later, with experts and the vision tower.
#include "model/family.h"
#include "model/qwen_hybrid_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return qwen_vision_model(config, "qwen3_5_moe_text"); }

}  // namespace

Family qwen3_5_moe() { return {.name = "qwen3_5_moe", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
