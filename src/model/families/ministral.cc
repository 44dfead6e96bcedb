// Ministral: what transformers calls a Mistral whose config has layer_types.
#include "model/family.h"

namespace tare::families::ministral {

Family family() { return mistral::family().named("ministral"); }

}  // namespace tare::families::ministral
