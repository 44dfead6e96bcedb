// Converts between a QuantizedTensor and the blocks of one of ggml's types.
#pragma once

#include <span>

#include "formats/quantized_tensor.h"
#include "io/gguf.h"

namespace tare {

// The codes must have the type's format, and lie on the host. A tensor scale is not stored in the blocks.
void pack_blocks(const GgmlType& type, const QuantizedTensor& codes, std::byte* blocks);
// `codes` must already have its shape.
void unpack_blocks(const GgmlType& type, const std::byte* blocks, QuantizedTensor& codes);

// Multiplies the values of packed blocks, by way of their F16 scales. A microscaled type has none.
void scale_blocks(const GgmlType& type, float factor, std::span<std::byte> blocks);

}  // namespace tare
