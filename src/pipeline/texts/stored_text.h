// Keeps windows of tokens in a file, for the cache of models' own texts and for a run that may be resumed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/file.h"

namespace tare {

using TokenWindows = std::vector<std::vector<int32_t>>;

// The file has the ids as 32-bit words, and then a checksum of the key and the ids. Only its owner may read it, since
// a model may repeat what it was trained on.
void store_text(const Path& file, std::string_view key, const TokenWindows& windows);
// Returns nothing if the file is missing, damaged or for another key, or has an id outside the vocabulary.
std::optional<TokenWindows> load_text(const Path& file, std::string_view key, std::span<const int64_t> lengths,
                                      int64_t vocabulary);

}  // namespace tare
