// The formats of ggml's tensor types, under ggml's own names.
#pragma once

#include <span>
#include <string_view>

#include "formats/scheme.h"

namespace tare {

std::span<const Scheme> ggml_types();
// These return null where tare has no such format, as for floats.
const Scheme* find_ggml_scheme(std::string_view type);
const Scheme* ggml_scheme_of(const Format& format);

// The names that --algo takes for GGUF. Each has the format that most of its matrices get; gguf/mixes.h has the rest.
std::span<const Scheme> ggml_mixes();

// Whether only GGUF holds the scheme.
bool is_ggml(const Scheme& scheme);

}  // namespace tare
