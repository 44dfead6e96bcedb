// Qwen2.5-VL differs from Qwen2-VL only in its tower.
#include "model/family.h"

namespace tare::families::qwen2_5_vl {

Family family() { return qwen2_vl::family().named("qwen2_5_vl"); }

}  // namespace tare::families::qwen2_5_vl
