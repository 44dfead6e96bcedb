// Phi-4-multimodal as transformers saves it. Its towers have other tensors than the published ones that engines load.
#include "model/family.h"

namespace tare::families::phi4_multimodal {

Family family() { return phi4mm::family().named("phi4_multimodal"); }

}  // namespace tare::families::phi4_multimodal
