#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "text/unicode.h"

namespace tare {

// A text that is read only as far as it is needed. A call gives its start, in whole characters: at least `bytes` of it,
// or else all. The result is valid until the next call.
using TextSource = std::function<std::string_view(size_t bytes)>;

inline TextSource source_of(std::string_view text) {
  return [text](size_t /*bytes*/) { return text; };
}

inline bool is_blank(const TextSource& source) {
  for (size_t bytes = 1;;) {
    const std::string_view text = source(bytes);
    if (leading_space(text) < text.size()) return false;
    if (text.size() < bytes) return true;
    bytes = 2 * text.size();
  }
}

}  // namespace tare
