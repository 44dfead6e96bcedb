// Reads Mamba-2 from the keys that Granite and Falcon-H1 share.
#pragma once

#include "io/field.h"
#include "model/blocks/mamba.h"

namespace tare {

// `inner_width` may be missing, and is then mamba_expand times the stream's. The block has no norm yet.
Mamba read_mamba_keys(const Field& given, const Field& inner_width);

}  // namespace tare
