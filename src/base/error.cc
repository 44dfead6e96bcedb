#include "base/error.h"

#include <fmt/format.h>

#include <utility>

namespace tare {
namespace {

constexpr size_t kLongestPart = 2000;

std::string describe(const Problem& problem) {
  std::string text;
  if (!problem.file.empty()) text += printable(problem.file, kLongestPart) + ": ";
  if (!problem.place.empty()) text += printable(problem.place) + ": ";
  text += printable(problem.cause, kLongestPart);
  if (!problem.remedy.empty()) text += "\n  fix: " + printable(problem.remedy, kLongestPart);
  return text;
}

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

std::string escape_controls(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F) {
      safe += fmt::format("\\x{:02x}", byte);
    } else {
      safe += c;
    }
  }
  return safe;
}

}  // namespace

Error::Error(Problem problem) : std::runtime_error(describe(problem)), problem_(std::move(problem)) {}

std::string printable(std::string_view text, size_t max_bytes) {
  if (text.size() <= max_bytes) return escape_controls(text);
  size_t head = max_bytes / 2;
  size_t tail = text.size() - head;
  while (head > 0 && continues_character(text[head])) --head;
  while (tail < text.size() && continues_character(text[tail])) ++tail;
  return escape_controls(text.substr(0, head)) + "..." + escape_controls(text.substr(tail));
}

void expect(bool condition, std::source_location where) {
  if (!condition) throw std::logic_error(fmt::format("a check failed at {}:{}", where.file_name(), where.line()));
}

}  // namespace tare
