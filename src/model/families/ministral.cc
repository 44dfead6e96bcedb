// Ministral: what transformers calls a Mistral whose config has layer_types.
#include "model/family.h"

namespace tare::family {

Family mistral();

Family ministral() {
  Family family = mistral();
  family.name = "ministral";
  return family;
}

}  // namespace tare::family
