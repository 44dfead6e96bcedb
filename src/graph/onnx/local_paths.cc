#include "graph/onnx/local_paths.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace tare {
namespace {

constexpr std::string_view kBreaks = " \t\r\n\"'`=,;()[]{}<>";
constexpr std::string_view kSlashes = "/\\";

bool is_absolute(std::string_view word) {
  const auto is_letter = [&](size_t at) {
    return at < word.size() && std::isalpha(static_cast<uint8_t>(word[at])) != 0;
  };
  if (word.starts_with("~/") || word.starts_with("file:/")) return true;
  if (word.size() > 3 && is_letter(0) && word[1] == ':' && kSlashes.find(word[2]) != std::string_view::npos)
    return true;
  // One slash, or one at each end, is more likely a token of a vocabulary.
  return word.starts_with('/') && is_letter(1) && word.find('/', 1) < word.size() - 1;
}

}  // namespace

std::string last_component(const std::string& path) {
  const std::filesystem::path normal = std::filesystem::path(path).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename();
}

std::string without_folders(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of(kBreaks, at), text.size());
    std::string_view word = text.substr(at, end - at);
    // A label may come first, as in "weights:/home/...". After a scheme, two slashes follow.
    const size_t label = is_absolute(word) ? 0 : word.find(':') + 1;
    if (is_absolute(word.substr(label))) {
      result += word.substr(0, label);
      word.remove_prefix(word.find_last_of(kSlashes, word.find_last_not_of(kSlashes)) + 1);
    }
    result += word;
    result += text.substr(end, 1);
    at = end + 1;
  }
  return result;
}

}  // namespace tare
