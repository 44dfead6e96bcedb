#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/json.h"
#include "support/scratch.h"

namespace tare {

inline constexpr int32_t kBos = 256;  // <s>
inline constexpr int32_t kAa = 257;
inline constexpr int32_t kAaaa = 258;

inline constexpr std::string_view kAddsBos = R"({"post_processor": {"type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
    "special_tokens": {"<s>": {"ids": [256]}}}})";

// Writes a tokenizer.json whose ids are the text's bytes, but for <s> and runs of "a". `changes` is a JSON object
// whose members replace the file's.
inline void write_byte_tokenizer(const Scratch& folder, std::string_view changes = "{}") {
  JsonObject vocabulary{{"<s>", kBos}, {"aa", kAa}, {"aaaa", kAaaa}};
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary.emplace_back(byte == 'a' ? "a" : fmt::format("<0x{:02X}>", byte), byte);
  }
  const JsonObject model{
      {"type", "BPE"}, {"vocab", vocabulary}, {"merges", JsonArray{"a a", "aa aa"}}, {"byte_fallback", true}};
  Json file = parse_json(R"({"added_tokens": [{"content": "<s>", "special": true}]})", JsonSyntax::kStrict, "");
  file["model"] = model;
  const Json changed = parse_json(changes, JsonSyntax::kStrict, "");
  for (const auto& [key, value] : changed.get_ref<const JsonObject&>()) file[key] = value;
  folder.write("tokenizer.json", dump_json(file));
}

inline std::vector<int32_t> ids_of(std::string_view ascii) { return {ascii.begin(), ascii.end()}; }

}  // namespace tare
