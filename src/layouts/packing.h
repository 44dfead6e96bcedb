// Between a grid as a QuantizedTensor holds it, with entries of `held_bits` and no gaps, and its upright words.
#pragma once

#include <span>

#include "base/buffer.h"
#include "layouts/part.h"

namespace tare {

// Whether the two are the same bytes.
bool is_stored_as_held(const Packing& packing, const Grid& grid, int held_bits);

void pack(std::span<const std::byte> held, int held_bits, const Packing& packing, const Grid& grid, std::byte* words);
void unpack(const std::byte* words, const Packing& packing, const Grid& grid, int held_bits, std::span<std::byte> held);

}  // namespace tare
