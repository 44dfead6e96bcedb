#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

namespace tare {

// A text that is read only as far as it is needed. A call gives its start, in whole characters: at least `bytes` of it,
// or else all. The result is valid until the next call.
using TextSource = std::function<std::string_view(size_t bytes)>;

inline TextSource source_of(std::string_view text) {
  return [text](size_t /*bytes*/) { return text; };
}

}  // namespace tare
