// Loads the CUDA back end, which is a library of its own so that a machine without a GPU needs nothing of NVIDIA's.
#pragma once

#include "kernels/device_kernels.h"

namespace tare {

// Whether NVIDIA's driver is installed, or TARE_CUDA_LIBRARY names a back end that stands in for it.
bool may_have_gpu();

// Throws an Error if the library, or one that it needs, cannot be loaded.
const BackEnd& cuda_back_end();

}  // namespace tare
