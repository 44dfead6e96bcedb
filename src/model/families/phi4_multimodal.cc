// Phi-4-multimodal as transformers saves it. Its towers have other tensors than the published ones that engines load.
#include "model/family.h"

namespace tare::family {

Family phi4mm();

namespace {

Model declare(const Field& config) { return phi4mm().declare(config); }

}  // namespace

Family phi4_multimodal() { return {.name = "phi4_multimodal", .defaults = phi4mm().defaults, .declare = declare}; }

}  // namespace tare::family
