#include "io/text_file.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

using namespace std::string_view_literals;

// Where a piece of text begins.
struct Origin {
  const Path& path;
  int64_t line = 1;
};

[[noreturn]] void fail_after(const Origin& origin, std::string_view read_so_far, const std::string& cause) {
  throw Error({.file = origin.path,
               .place = fmt::format("line {}", origin.line + std::ranges::count(read_so_far, '\n')),
               .cause = cause,
               .remedy = "save it as UTF-8 text"});
}

std::optional<WideEncoding> wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv)) return WideEncoding{4, false};
  if (bytes.starts_with("\0\0\xFE\xFF"sv)) return WideEncoding{4, true};
  if (bytes.starts_with("\xFF\xFE")) return WideEncoding{2, false};
  if (bytes.starts_with("\xFE\xFF")) return WideEncoding{2, true};
  return std::nullopt;
}

std::string to_utf8(const Origin& origin, std::string_view bytes, WideEncoding encoding) {
  std::string text;
  const auto next_unit = [&] {
    if (bytes.size() < encoding.unit_bytes) fail_after(origin, text, "it ends in the middle of a character");
    uint32_t unit = 0;
    for (size_t i = 0; i < encoding.unit_bytes; ++i) {
      unit = unit << 8 | static_cast<unsigned char>(bytes[encoding.big_endian ? i : encoding.unit_bytes - 1 - i]);
    }
    bytes.remove_prefix(encoding.unit_bytes);
    return unit;
  };
  while (!bytes.empty()) {
    uint32_t point = next_unit();
    if (encoding.unit_bytes == 2 && point >> 10 == 0xD800 >> 10) {
      const uint32_t low = next_unit();
      if (low >> 10 == 0xDC00 >> 10) point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
    }
    const auto code_point = static_cast<utf8proc_int32_t>(point);
    if (!utf8proc_codepoint_valid(code_point))
      fail_after(origin, text, "it holds an invalid UTF-16 or UTF-32 character");
    std::array<utf8proc_uint8_t, 4> encoded{};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code_point, encoded.data()));
  }
  return text;
}

void require_utf8(const Origin& origin, std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (int64_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t point = bytes[at];
    const int64_t length = point < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &point);
    if (point == 0) {
      fail_after(origin, text.substr(0, at),
                 "it holds a zero byte: it is compressed, binary, or UTF-16 without a byte-order mark");
    }
    if (length < 0) {
      fail_after(origin, text.substr(0, at),
                 fmt::format("the byte 0x{:02X} is not UTF-8: it is binary, or in another encoding", bytes[at]));
    }
    at += length;
  }
}

void erase_marks(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  size_t start = 0;
  while (std::string_view(text).substr(start).starts_with(kByteOrderMark)) start += kByteOrderMark.size();
  text.erase(0, start);
}

std::string without_marks(const Path& path, std::string text) {
  if (const auto encoding = wide_encoding(text)) text = to_utf8({path}, text, *encoding);
  erase_marks(text);
  refuse_lfs_pointer(path, text);
  return text;
}

// How many bytes at the end may belong to a character that goes on. Wide text ends with a whole unit.
size_t open_ending(std::string_view bytes, std::optional<WideEncoding> wide) {
  if (wide) {
    const auto high_byte = static_cast<unsigned char>(bytes[bytes.size() - (wide->big_endian ? 2 : 1)]);
    return wide->unit_bytes == 2 && high_byte >> 2 == 0xD8 >> 2 ? 2 : 0;
  }
  for (size_t count = 1; count <= 3; ++count) {
    if (static_cast<unsigned char>(bytes[bytes.size() - count]) >= 0xC0) return count;
  }
  return 0;
}

}  // namespace

void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] == '\n') continue;
    text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
}

void refuse_lfs_pointer(const Path& path, std::string_view start) {
  if (!start.starts_with("version https://git-lfs")) return;
  throw Error({.file = path,
               .cause = "it is a Git LFS pointer, not the file itself",
               .remedy = "run `git lfs install && git lfs pull` in its folder, or give the model's hub name"});
}

std::string decode_text(const Path& path, std::string bytes) {
  std::string text = without_marks(path, std::move(bytes));
  require_utf8({path}, text);
  return text;
}

std::string read_text(const Path& path, int64_t max_bytes) {
  std::string text = without_marks(path, read_file(path, max_bytes));
  unify_line_ends(text);
  require_utf8({path}, text);
  return text;
}

bool TextReader::read_more(std::string& text) {
  constexpr int64_t kPiece = 64 * kKiB;
  if (ended_) return false;
  const std::string fresh = stream_.read(kPiece);
  ended_ = std::ssize(fresh) < kPiece;
  if (std::exchange(first_piece_, false)) wide_ = wide_encoding(fresh);
  std::string piece = held_ + fresh;
  held_ = piece.substr(piece.size() - (ended_ ? 0 : open_ending(piece, wide_)));
  piece.resize(piece.size() - held_.size());

  const Origin origin{stream_.path(), line_};
  if (wide_) piece = to_utf8(origin, piece, *wide_);
  if (before_text_) {
    erase_marks(piece);
    refuse_lfs_pointer(origin.path, piece);
    before_text_ = piece.empty();
  }
  // A CR at the end of the last piece has been given as LF already.
  if (std::exchange(after_return_, piece.ends_with('\r')) && piece.starts_with('\n')) piece.erase(0, 1);
  unify_line_ends(piece);
  require_utf8(origin, piece);
  line_ += std::ranges::count(piece, '\n');
  text += piece;
  return true;
}

}  // namespace tare
