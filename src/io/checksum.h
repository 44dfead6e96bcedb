// CRC-32, which tells whether stored bytes are still those that were written. Unlike a hash, it can be put together
// from pieces that are written in any order, so a file need not be read back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/file.h"

namespace tare {

// Returns a piece's contribution to the checksum of a file that has `following` more bytes after it. The XOR of all
// contributions is the checksum.
uint32_t checksum_share(std::span<const std::byte> piece, int64_t following);
// Does the same for a piece whose own checksum is known.
uint32_t checksum_share(uint32_t checksum, int64_t following);

uint32_t checksum_of(const File& file, int64_t offset, int64_t bytes);
inline uint32_t checksum_of(const File& file) { return checksum_of(file, 0, file.size()); }

bool same_contents(const Path& first, const Path& second);

}  // namespace tare
