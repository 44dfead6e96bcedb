// Phi-4, which some copies of its config name so, although it is published as phi3.
#include "model/family.h"

namespace tare::family {

Family phi3();

Family phi4() {
  Family family = phi3();
  family.name = "phi4";
  return family;
}

}  // namespace tare::family
