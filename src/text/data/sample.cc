#include "text/data/sample.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

using Kind = Sample::Kind;

// The first key that a record fills decides. chat_records.py reads the chats.
constexpr auto kLeadingKeys = std::to_array<std::pair<const char*, Kind>>({{"input_ids", Kind::kIds},
                                                                           {"text", Kind::kText},
                                                                           {"messages", Kind::kChat},
                                                                           {"conversations", Kind::kChat},
                                                                           {"conversation", Kind::kChat},
                                                                           {"instruction", Kind::kChat},
                                                                           {"prompt", Kind::kChat},
                                                                           {"question", Kind::kChat},
                                                                           {"completion", Kind::kChat},
                                                                           {"input", Kind::kChat}});
constexpr std::array kFurtherKeys = {
    "attention_mask", "tools",  "system", "system_prompt",       "history", "context", "output",
    "response",       "answer", "chosen", "chat_template_kwargs"};

[[noreturn]] void refuse_keys(const Field& record, const std::string& lacking, const std::string& remedy) {
  const auto keys = mapped(record.json().items(), [](const auto& item) { return item.key(); });
  record.fail(fmt::format("the record has {}; its keys are {}", lacking, printable(comma_list(keys))), remedy);
}

// Makes a record of one column's value, which may be a text, ids, messages or a record itself.
std::string record_in_column(const Record& record, const DataChoice& choice) {
  const Field& outline = record.outline();
  if (outline.json().is_null() || outline.json() == Json::object()) return "null";
  if (!outline.json().is_object()) outline.fail("it has no columns", "leave out " + choice.option("column"));
  if (!outline[choice.column].exists())
    refuse_keys(outline, "no " + printable(choice.column), "give one of those to " + choice.option("column"));
  if (!record.fills(choice.column)) return "null";
  std::string value = record.member(choice.column);
  const std::string_view inside = after_space(std::string_view(value).substr(1));
  // A table's cell may hold messages as a string.
  const bool quotes_messages = value.starts_with("\"[{") && value.find("role") != std::string::npos;
  if (quotes_messages || (value.starts_with('[') && inside.starts_with('{')))
    return fmt::format(R"({{"messages": {}, "tools": {}}})", value, record.member("tools"));
  if (value.starts_with('[') && !inside.starts_with('"'))
    return fmt::format(R"({{"input_ids": {}, "attention_mask": {}}})", value, record.member("attention_mask"));
  if (!value.starts_with('"') && !value.starts_with('{'))
    outline[choice.column].fail_type("a text, token ids, messages or a record");
  return value;
}

Kind kind_of(const RecordText& text, const DataChoice& choice) {
  if (starts_list_of_turns(text.source)) return Kind::kChat;
  const Record record(text);
  const Field& outline = record.outline();
  const Json& json = outline.json();
  if (json.is_null() || bare_number(json) || json == Json::object() || json == Json::array()) return Kind::kEmpty;
  if (json.is_string()) return is_blank(record.text()) ? Kind::kEmpty : Kind::kText;
  if (!json.is_object()) {
    outline.fail(fmt::format("a record should be an object, but is {}", printable(dump_json(json), 80)),
                 std::string(kRecordForms));
  }
  for (const auto& [key, kind] : kLeadingKeys) {
    if (record.fills(key)) return kind;
  }
  if (std::ranges::any_of(kLeadingKeys, [&](const auto& row) { return json.contains(row.first); })) return Kind::kEmpty;
  if (json.contains("role")) outline.fail("it is one message, and not a chat", std::string(kRecordForms));
  refuse_keys(outline, "no text, input_ids, messages, instruction or prompt",
              fmt::format("name the one to read with {}", choice.option("column")));
}

}  // namespace

std::vector<std::string> DataChoice::keys() const {
  if (!column.empty()) return {column, "tools", "attention_mask"};
  std::vector<std::string> all = mapped<std::string>(kLeadingKeys, [](const auto& row) { return row.first; });
  append(all, kFurtherKeys);
  return all;
}

Sample sample_of(RecordText text, const DataChoice& choice) {
  if (!choice.column.empty()) text.source = record_in_column(Record(text), choice);
  const Kind kind = kind_of(text, choice);
  return {kind, std::move(text)};
}

}  // namespace tare
