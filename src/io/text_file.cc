#include "io/text_file.h"

#include <fmt/format.h>
#include <simdutf.h>

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/sizes.h"

namespace tare {
namespace {

constexpr size_t kLongestCharacter = 4;  // In bytes, in every encoding.

template <class Unit>
std::basic_string<Unit> code_units(std::string_view bytes, bool big_endian) {
  std::basic_string<Unit> units(bytes.size() / sizeof(Unit), 0);
  auto* const raw = reinterpret_cast<char*>(units.data());
  bytes.copy(raw, units.size() * sizeof(Unit));
  for (size_t i = 0; big_endian && i < units.size(); ++i)
    std::ranges::reverse(std::span(raw + (i * sizeof(Unit)), sizeof(Unit)));
  return units;
}

// Returns the longest valid start of `bytes` as UTF-8, and leaves the rest in `bytes`.
std::string take_valid(std::string& bytes, simdutf::encoding_type encoding) {
  std::string text;
  if (encoding == simdutf::UTF16_LE || encoding == simdutf::UTF16_BE) {
    const auto units = code_units<char16_t>(bytes, encoding == simdutf::UTF16_BE);
    const size_t count = simdutf::validate_utf16_with_errors(units.data(), units.size()).count;
    text.resize(simdutf::utf8_length_from_utf16(units.data(), count));
    text.resize(simdutf::convert_valid_utf16_to_utf8(units.data(), count, text.data()));
    bytes.erase(0, count * sizeof(char16_t));
  } else if (encoding == simdutf::UTF32_LE || encoding == simdutf::UTF32_BE) {
    const auto units = code_units<char32_t>(bytes, encoding == simdutf::UTF32_BE);
    const size_t count = simdutf::validate_utf32_with_errors(units.data(), units.size()).count;
    text.resize(simdutf::utf8_length_from_utf32(units.data(), count));
    text.resize(simdutf::convert_valid_utf32_to_utf8(units.data(), count, text.data()));
    bytes.erase(0, count * sizeof(char32_t));
  } else {
    const size_t count = simdutf::validate_utf8_with_errors(bytes.data(), bytes.size()).count;
    text = std::exchange(bytes, bytes.substr(count));
    text.resize(count);
  }
  return text;
}

simdutf::encoding_type encoding_of(std::string_view start) {
  return simdutf::BOM::check_bom(start.data(), start.size());
}

// A file that two programs have saved in turn can start with two marks.
void erase_marks(std::string& text) {
  constexpr std::string_view kByteOrderMark = "\uFEFF";
  size_t start = 0;
  while (std::string_view(text).substr(start).starts_with(kByteOrderMark)) start += kByteOrderMark.size();
  text.erase(0, start);
}

// `text` starts on `line`, and `invalid` is what follows it in the file and cannot be decoded.
void require_text(const Path& path, int64_t line, std::string_view text, std::string_view invalid,
                  simdutf::encoding_type encoding) {
  const size_t zero = text.find('\0');
  if (zero == std::string_view::npos && invalid.empty()) return;
  std::string cause = "it holds an invalid or incomplete UTF-16 or UTF-32 character";
  if (zero != std::string_view::npos) {
    cause = "it holds a zero byte: it is compressed, binary, or UTF-16 without a byte-order mark";
  } else if (encoding == simdutf::UTF8 || encoding == simdutf::unspecified) {
    cause = fmt::format("the byte 0x{:02X} is not UTF-8: it is binary, or in another encoding",
                        static_cast<uint8_t>(invalid[0]));
  }
  throw Error({.file = path,
               .place = fmt::format("line {}", line + std::ranges::count(text.substr(0, zero), '\n')),
               .cause = cause,
               .remedy = "save it as UTF-8 text"});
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
  const simdutf::encoding_type encoding = encoding_of(bytes);
  std::string text = take_valid(bytes, encoding);
  erase_marks(text);
  refuse_lfs_pointer(path, text);
  require_text(path, 1, text, bytes, encoding);
  return text;
}

std::string read_text(const Path& path, int64_t max_bytes) {
  std::string text = decode_text(path, read_file(path, max_bytes));
  unify_line_ends(text);
  return text;
}

bool TextReader::read_more(std::string& text) {
  constexpr int64_t kPiece = 64 * kKiB;
  if (ended_) return false;
  const std::string fresh = source_(kPiece);
  ended_ = std::ssize(fresh) < kPiece;
  const bool is_first = start_.empty();
  if (is_first) start_ = fresh.substr(0, kLongestCharacter);
  std::string piece = take_valid(held_ += fresh, encoding_of(start_));
  if (is_first) {
    erase_marks(piece);
    refuse_lfs_pointer(name_, piece);
  }
  // A CR at the end of the last piece has been given as LF already.
  if (std::exchange(after_return_, piece.ends_with('\r')) && piece.starts_with('\n')) piece.erase(0, 1);
  unify_line_ends(piece);
  const bool may_go_on = !ended_ && held_.size() < kLongestCharacter;
  require_text(name_, line_, piece, may_go_on ? "" : held_, encoding_of(start_));
  line_ += std::ranges::count(piece, '\n');
  text += piece;
  return true;
}

}  // namespace tare
