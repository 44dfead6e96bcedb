// Qwen3.5 and later, with experts and the vision tower.
#include "model/families/common/qwen_hybrid.h"
#include "model/family.h"

namespace tare::families::qwen3_5_moe {

Model declare(const Field& config) { return beside_qwen_tower(config, declare_text_model(config, "qwen3_5_moe_text")); }

Family family() { return {.name = "qwen3_5_moe", .defaults = "{}", .declare = declare}; }

}  // namespace tare::families::qwen3_5_moe
