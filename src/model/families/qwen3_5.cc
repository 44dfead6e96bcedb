// Qwen3.5 and later, dense, with the vision tower.
#include "model/family.h"
#include "model/qwen_hybrid_parts.h"

namespace tare::family {
namespace {

Model declare(const Field& config) { return qwen_vision_model(config, "qwen3_5_text"); }

}  // namespace

Family qwen3_5() { return {.name = "qwen3_5", .defaults = "{}", .declare = declare}; }

}  // namespace tare::family
