// Turns a user's file into text. simdutf validates and converts it.
#pragma once

#include <cstdint>
#include <functional>
#include <ranges>
#include <string>
#include <utility>

#include "base/file.h"

namespace tare {

// Returns a text file as valid UTF-8 with LF line ends. The file may be UTF-8, or UTF-16 or UTF-32 with a byte-order
// mark, and may have CRLF or CR line ends. Any other encoding, a binary file and a Git LFS pointer are errors.
std::string read_text(const Path& path, int64_t max_bytes);

// Does the same for a file's contents, but leaves the line ends as they are.
std::string decode_text(const Path& path, std::string bytes);
void unify_line_ends(std::string& text);

// Yields the text's lines one at a time, since a list of them all could take 16 times the size of a file.
inline auto lines_of(std::string_view text) {
  return std::views::split(text, '\n') |
         std::views::transform([](const auto& line) { return std::string_view(line.begin(), line.end()); });
}

// Throws if `start`, the first bytes of the file, is the pointer that Git leaves when LFS is not installed.
void refuse_lfs_pointer(const Path& path, std::string_view start);

// Gives what read_text would, a piece at a time, so the file or pipe may be of any size.
class TextReader {
 public:
  using ByteSource = std::function<std::string(int64_t count)>;  // It gives fewer bytes only at the end.

  TextReader(Path name, ByteSource source) : name_(std::move(name)), source_(std::move(source)) {}

  const Path& name() const { return name_; }

  // Appends some whole characters to `text`. Returns false if the end had already been reached.
  bool read_more(std::string& text);
  bool ended() const { return ended_; }

 private:
  Path name_;
  ByteSource source_;
  std::string start_;  // The file's first bytes, where its byte-order mark is.
  std::string held_;   // The bytes of a character that goes on in the next piece.
  int64_t line_ = 1;
  bool after_return_ = false;
  bool ended_ = false;
};

}  // namespace tare
