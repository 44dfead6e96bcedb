// Phi-4, which some copies of its config name so, although it is published as phi3.
#include "model/family.h"

namespace tare::families::phi4 {

Family family() { return phi3::family().named("phi4"); }

}  // namespace tare::families::phi4
