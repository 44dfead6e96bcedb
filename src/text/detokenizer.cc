#include "text/detokenizer.h"

#include <fmt/format.h>

#include <charconv>
#include <vector>

#include "base/error.h"
#include "text/string_map.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace tare {
namespace {

constexpr std::string_view kSpaceMark = "\u2581";

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = 0; !from.empty() && (at = text.find(from)) != std::string_view::npos;
       text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

// Decodes a byte-fallback token, such as <0x0A>.
std::string decode_byte_fallback(std::string_view spelling) {
  int byte = 0;
  const bool is_byte = spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>') &&
                       std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5];
  return is_byte ? std::string(1, static_cast<char>(byte)) : std::string(spelling);
}

TokenDecoder replacing(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string_view text) { return replaced(text, from, to); };
}

// The length of a UTF-8 character with a given first byte, and the range of its second byte. The length is 0 for an
// invalid first byte.
struct Lead {
  size_t length = 0;
  unsigned char least = 0x80;
  unsigned char most = 0xBF;
};

Lead lead_of(unsigned char byte) {
  if (byte < 0x80) return {1};
  if (byte < 0xC2 || byte > 0xF4) return {};
  if (byte < 0xE0) return {2};
  if (byte == 0xE0) return {3, 0xA0};
  if (byte == 0xED) return {3, 0x80, 0x9F};
  if (byte < 0xF0) return {3};
  if (byte == 0xF0) return {4, 0x90};
  return byte == 0xF4 ? Lead{4, 0x80, 0x8F} : Lead{4};
}

}  // namespace

std::string decode_byte_level(std::string_view spelling) {
  static const StringMap<char> kBytes = [] {
    StringMap<char> bytes;
    for (int byte = 0; byte < 256; ++byte)
      bytes[byte_level_spelling(std::string(1, static_cast<char>(byte)))] = static_cast<char>(byte);
    return bytes;
  }();
  std::string bytes;
  for (std::string_view rest = spelling; !rest.empty();) {
    const std::string_view character = first_character(rest);
    const auto byte = kBytes.find(character);
    if (byte == kBytes.end()) return std::string(spelling);
    bytes += byte->second;
    rest.remove_prefix(character.size());
  }
  return bytes;
}

std::string decode_sentencepiece(std::string_view spelling) {
  return decode_byte_fallback(replaced(spelling, kSpaceMark, " "));
}

TokenDecoder read_decoder(const Field& decoder, bool byte_level) {
  if (!decoder.present()) return byte_level ? decode_byte_level : decode_sentencepiece;
  std::vector<TokenDecoder> steps;
  bool fused = false;
  for (const Field& step : flatten_steps(decoder, "decoders")) {
    const std::string type = step["type"].string();
    if (type == "ByteLevel") {
      steps.emplace_back(decode_byte_level);
    } else if (type == "Metaspace") {
      steps.push_back(replacing(step["replacement"].string_or(kSpaceMark), " "));
    } else if (type == "Replace" && step["pattern"]["String"].present() &&
               step["content"].string().size() <= step["pattern"]["String"].string().size()) {
      steps.push_back(replacing(step["pattern"]["String"].string(), step["content"].string()));
    } else if (type == "ByteFallback") {
      steps.emplace_back(decode_byte_fallback);
    } else if (type == "Fuse") {
      fused = true;
    } else if (type != "Strip" || !fused) {  // After Fuse it acts only on the start of the whole text.
      step.fail(fmt::format("tare cannot decode with this {}", printable(type, 80)),
                "use the model's original tokenizer.json");
    }
  }
  return [steps](std::string_view spelling) {
    std::string bytes(spelling);
    for (const TokenDecoder& step : steps) bytes = step(bytes);
    return bytes;
  };
}

std::string Detokenizer::bytes(std::span<const int32_t> tokens) const {
  std::string all;
  for (const int32_t token : tokens) {
    if (const auto found = bytes_.find(token); found != bytes_.end()) all += found->second;
  }
  return all;
}

std::string Detokenizer::text(std::span<const int32_t> tokens) const {
  std::string all = bytes(tokens);
  return take_characters(all, true);
}

std::string take_characters(std::string& bytes, bool to_the_end) {
  std::string text;
  size_t at = 0;
  while (at < bytes.size()) {
    const Lead lead = lead_of(bytes[at]);
    size_t good = 1;
    for (; good < lead.length && at + good < bytes.size(); ++good) {
      const auto byte = static_cast<unsigned char>(bytes[at + good]);
      if (good == 1 ? byte < lead.least || byte > lead.most : !continues_character(bytes[at + good])) break;
    }
    if (good < lead.length && at + good == bytes.size() && !to_the_end) break;
    text += good == lead.length ? bytes.substr(at, good) : "\uFFFD";
    at += good;
  }
  bytes.erase(0, at);
  return text;
}

}  // namespace tare
