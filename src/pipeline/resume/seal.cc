#include "pipeline/resume/seal.h"

#include <fmt/format.h>

#include "io/checksum.h"

namespace tare {

std::string sealed(std::string_view name, const std::string& text) {
  const uint32_t checksum = checksum_share(std::as_bytes(std::span(text)), 0);
  // Markdown shows nothing for the definition of a link.
  return text + (name.ends_with(".md") ? fmt::format("\n[tare]: # (crc32 {:08x})\n", checksum)
                                       : fmt::format("# crc32 {:08x}\n", checksum));
}

bool is_sealed(std::string_view name, const std::string& text) {
  const size_t seal = sealed(name, "").size();
  return text.size() >= seal && sealed(name, text.substr(0, text.size() - seal)) == text;
}

}  // namespace tare
