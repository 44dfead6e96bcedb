#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/file.h"
#include "base/file_stream.h"

namespace tare {

// A text file as valid UTF-8 with LF line ends, whether it was saved with a byte-order mark, as UTF-16 or UTF-32, or
// with CRLF or CR. Any other encoding, a binary file and a Git LFS pointer are errors.
std::string read_text(const Path& path, int64_t max_bytes);

// The same for a file's contents, but with its line ends as they are.
std::string decode_text(const Path& path, std::string bytes);
void unify_line_ends(std::string& text);

// An error if `start`, the first bytes of the file, is the pointer that Git leaves when LFS is not installed.
void refuse_lfs_pointer(const Path& path, std::string_view start);

// UTF-16 or UTF-32.
struct WideEncoding {
  size_t unit_bytes;
  bool big_endian;
};

// Gives what read_text would, a piece at a time, so the file or pipe may be of any size.
class TextReader {
 public:
  explicit TextReader(const Path& path) : stream_(path) {}

  // Appends some whole characters. False if the end had been reached.
  bool read_more(std::string& text);
  bool ended() const { return ended_; }

 private:
  FileStream stream_;
  std::optional<WideEncoding> wide_;
  std::string held_;  // The bytes of a character that may go on in the next piece.
  int64_t line_ = 1;
  bool first_piece_ = true;
  bool before_text_ = true;  // There have been only byte-order marks.
  bool after_return_ = false;
  bool ended_ = false;
};

}  // namespace tare
