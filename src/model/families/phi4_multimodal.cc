// Phi-4-multimodal as transformers saves it. Its towers have other tensors than the published ones that engines load.
#include "model/family.h"

namespace tare::families::phi4_multimodal {

Model declare(const Field& config) { return phi4mm::family().declare(config); }

Family family() { return {.name = "phi4_multimodal", .defaults = phi4mm::family().defaults, .declare = declare}; }

}  // namespace tare::families::phi4_multimodal
