#include "text/unicode.h"

#include <simdutf.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace tare {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); }

bool is_space(std::string_view character) {
  if (character.empty()) return false;
  const int32_t point = code_point(character);
  const utf8proc_category_t category = utf8proc_category(point);
  return (point >= '\t' && point <= '\r') || point == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
         category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

int32_t take_point(std::string_view& text) {
  const std::string_view character = first_character(text);
  text.remove_prefix(character.size());
  return code_point(character);
}

int combining_class(int32_t point) { return utf8proc_get_property(point)->combining_class; }

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& points) {
  for (auto run = points.begin(); run != points.end();) {
    const auto end = std::ranges::find(run + 1, points.end(), 0, combining_class);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, combining_class);
    run = end;
  }
}

}  // namespace

bool is_utf8(std::string_view text) { return simdutf::validate_utf8(text.data(), text.size()); }

std::string_view first_character(std::string_view text) {
  size_t length = 1;
  while (length < text.size() && continues_character(text[length])) ++length;
  return text.substr(0, length);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  return text.substr(start);
}

int32_t code_point(std::string_view character) {
  int32_t point = 0;
  expect(utf8proc_iterate(bytes_of(character), std::ssize(character), &point) > 0);
  return point;
}

void append_character(std::string& text, int32_t point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const int64_t length = utf8proc_encode_char(point, bytes.data());
  for (int64_t i = 0; i < length; ++i) text += static_cast<char>(bytes[i]);
}

size_t leading_space(std::string_view text) {
  std::string_view rest = text;
  while (is_space(first_character(rest))) rest.remove_prefix(first_character(rest).size());
  return text.size() - rest.size();
}

size_t trailing_space(std::string_view text) {
  std::string_view rest = text;
  while (is_space(last_character(rest))) rest.remove_suffix(last_character(rest).size());
  return text.size() - rest.size();
}

std::string normal_form(std::string_view text, std::string_view form) {
  const utf8proc_option_t decompose = form.starts_with("NFK") ? UTF8PROC_COMPAT : UTF8PROC_STABLE;

  std::vector<int32_t> points;
  points.reserve(text.size());
  std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
  while (!text.empty()) {
    const int64_t count = utf8proc_decompose_char(take_point(text), parts.data(), parts.size(),
                                                  utf8proc_option_t(decompose | UTF8PROC_DECOMPOSE), nullptr);
    expect(count >= 0 && count <= std::ssize(parts));
    points.insert(points.end(), parts.begin(), parts.begin() + count);
  }
  order_marks(points);
  if (form.ends_with('C')) {
    points.resize(utf8proc_normalize_utf32(points.data(), std::ssize(points),
                                           utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  }
  std::string normal;
  for (const int32_t point : points) append_character(normal, point);
  return normal;
}

std::string unicode_lower_case(std::string_view text) {
  constexpr int32_t kDottedCapitalI = 0x130;  // The one letter whose lower case is two characters.
  std::string lower;
  while (!text.empty()) {
    const int32_t point = take_point(text);
    append_character(lower, utf8proc_tolower(point));
    if (point == kDottedCapitalI) lower += "\u0307";
  }
  return lower;
}

}  // namespace tare
