// Converts a grid between QuantizedTensor's dense entries of `held_bits` and a layout's words, before any transpose.
#pragma once

#include <span>

#include "base/buffer.h"
#include "layouts/part.h"

namespace tare {

// Whether both forms have the same bytes, so that no conversion is needed.
bool is_stored_as_held(const Packing& packing, const Grid& grid, int held_bits);

void pack(std::span<const std::byte> held, int held_bits, const Packing& packing, const Grid& grid, std::byte* words);
void unpack(const std::byte* words, const Packing& packing, const Grid& grid, int held_bits, std::span<std::byte> held);

}  // namespace tare
