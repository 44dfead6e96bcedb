// Kimi-K2: DeepSeek-V3 under another name.
#include "model/family.h"

namespace tare::families::kimi_k2 {

Family family() { return deepseek_v3::family().named("kimi_k2"); }

}  // namespace tare::families::kimi_k2
