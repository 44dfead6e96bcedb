// Reads the quantization_config of compressed-tensors.
#pragma once

#include <string_view>

#include "layouts/declaration.h"

namespace tare {

// In this variant integers take a byte each, however few their bits.
inline constexpr std::string_view kUnpacked = "unpacked";

// Returns the `format` in which tare stores the scheme.
std::string_view format_name(const Scheme& scheme);

void read_compressed_tensors(const Field& entry, Declaration& declaration);

}  // namespace tare
