// Phi-4, which some copies of its config name so, although it is published as phi3.
#include "model/family.h"

namespace tare::families::phi4 {

Family family() {
  Family same = phi3::family();
  same.name = "phi4";
  return same;
}

}  // namespace tare::families::phi4
