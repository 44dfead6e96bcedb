// Turns a checkpoint's stored scales for the KV cache, and for queries, into the rounding of each attention layer.
#pragma once

#include "layouts/checkpoint.h"

namespace tare {

// The checkpoint must declare a quantized cache. One that has neither of its scales runs with both at 1. Caches that
// only their scales reveal, as in an unknown architecture or an MTP layer, are added to the inventory.
void read_cache_scales(Checkpoint& checkpoint, const Complain& complain);

}  // namespace tare
