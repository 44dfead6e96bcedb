#include "io/text_file.h"

#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"

namespace tare {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  size_t unit_bytes;
  bool big_endian;
};

[[noreturn]] void fail_after(const Path& path, std::string_view read_so_far, const std::string& cause) {
  throw Error({.file = path,
               .place = fmt::format("line {}", 1 + std::ranges::count(read_so_far, '\n')),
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

std::string to_utf8(const Path& path, std::string_view bytes, WideEncoding encoding) {
  std::string text;
  const auto next_unit = [&] {
    if (bytes.size() < encoding.unit_bytes) fail_after(path, text, "it ends in the middle of a character");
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
    if (!utf8proc_codepoint_valid(code_point)) fail_after(path, text, "it holds an invalid UTF-16 or UTF-32 character");
    std::array<utf8proc_uint8_t, 4> encoded{};
    text.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code_point, encoded.data()));
  }
  return text;
}

void require_utf8(const Path& path, std::string_view text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  for (int64_t at = 0; at < std::ssize(text);) {
    utf8proc_int32_t point = bytes[at];
    const int64_t length = point < 0x80 ? 1 : utf8proc_iterate(bytes + at, std::ssize(text) - at, &point);
    if (point == 0) {
      fail_after(path, text.substr(0, at),
                 "it holds a zero byte: it is compressed, binary, or UTF-16 without a byte-order mark");
    }
    if (length < 0) {
      fail_after(path, text.substr(0, at),
                 fmt::format("the byte 0x{:02X} is not UTF-8: it is binary, or in another encoding", bytes[at]));
    }
    at += length;
  }
}

std::string without_marks(const Path& path, std::string text) {
  if (const auto encoding = wide_encoding(text)) text = to_utf8(path, text, *encoding);
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  size_t start = 0;
  while (std::string_view(text).substr(start).starts_with(kByteOrderMark)) start += kByteOrderMark.size();
  text.erase(0, start);
  refuse_lfs_pointer(path, text);
  return text;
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
  require_utf8(path, text);
  return text;
}

std::string read_text(const Path& path, int64_t max_bytes) {
  std::string text = without_marks(path, read_file(path, max_bytes));
  unify_line_ends(text);
  require_utf8(path, text);
  return text;
}

}  // namespace tare
