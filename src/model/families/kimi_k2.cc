// Kimi-K2: DeepSeek-V3 under another name.
#include "model/family.h"

namespace tare::families::kimi_k2 {

Family family() {
  Family same = deepseek_v3::family();
  same.name = "kimi_k2";
  return same;
}

}  // namespace tare::families::kimi_k2
