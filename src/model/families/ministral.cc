// Ministral: what transformers calls a Mistral whose config has layer_types.
#include "model/family.h"

namespace tare::families::ministral {

Family family() {
  Family same = mistral::family();
  same.name = "ministral";
  return same;
}

}  // namespace tare::families::ministral
