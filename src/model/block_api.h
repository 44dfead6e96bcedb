// What a block's declaration needs. Pass is only named here, so that code which describes a model without running it
// does not depend on the kernels for matrix products.
#pragma once

#include "base/matrix.h"
#include "model/inventory.h"

namespace tare {

class Pass;
struct Batch;

}  // namespace tare
