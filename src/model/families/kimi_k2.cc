// Kimi-K2: DeepSeek-V3 under another name.
#include "model/family.h"

namespace tare::family {

Family deepseek_v3();

Family kimi_k2() {
  Family family = deepseek_v3();
  family.name = "kimi_k2";
  return family;
}

}  // namespace tare::family
