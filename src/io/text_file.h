#pragma once

#include <cstdint>
#include <string>

#include "base/file.h"

namespace tare {

// A text file as valid UTF-8 with LF line ends, whether it was saved with a byte-order mark, as UTF-16 or UTF-32, or
// with CRLF or CR. Any other encoding, a binary file and a Git LFS pointer are errors.
std::string read_text(const Path& path, int64_t max_bytes);

// The same for a file's contents, but with its line ends as they are.
std::string decode_text(const Path& path, std::string bytes);
void unify_line_ends(std::string& text);

// An error if `start`, the first bytes of the file, is the pointer that Git leaves when LFS is not installed.
void refuse_lfs_pointer(const Path& path, std::string_view start);

}  // namespace tare
