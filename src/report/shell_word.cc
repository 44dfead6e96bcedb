#include "report/shell_word.h"

#include <fmt/format.h>

#include <algorithm>

#include "text/unicode.h"

namespace tare {
namespace {

bool is_control_byte(unsigned char byte) { return byte < 0x20 || byte == 0x7F; }

bool is_shell_safe(char c) {
  const bool is_alphanumeric = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
  return is_alphanumeric || std::string_view("_-./:,+@%").find(c) != std::string_view::npos;
}

}  // namespace

// Control characters and bytes that are not UTF-8 need bash's $'...'.
std::string shell_word(std::string_view text) {
  if (!text.empty() && std::ranges::all_of(text, is_shell_safe)) return std::string(text);
  std::string quoted;
  if (is_utf8(text) && std::ranges::none_of(text, is_control_byte)) {
    for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
    return "'" + quoted + "'";
  }
  for (const char c : text) {
    quoted += is_shell_safe(c) ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
  }
  return "$'" + quoted + "'";
}

std::string shell_path(const std::string& path) { return shell_word(path.starts_with('-') ? "./" + path : path); }

}  // namespace tare
