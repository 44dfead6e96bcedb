// Converts between a QuantizedTensor and the blocks of one of ggml's types.
#pragma once

#include "formats/quantized_tensor.h"
#include "io/gguf.h"

namespace tare {

// The codes must have the type's format, and lie on the host. A tensor scale is not stored in the blocks.
void pack_blocks(const GgmlType& type, const QuantizedTensor& codes, std::byte* blocks);
// `codes` must already have its shape.
void unpack_blocks(const GgmlType& type, const std::byte* blocks, QuantizedTensor& codes);

}  // namespace tare
