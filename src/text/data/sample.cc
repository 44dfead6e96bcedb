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
constexpr auto kLeadingKeys = std::to_array<std::pair<const char*, Kind>>({{"inputs_embeds", Kind::kEmbedded},
                                                                           {"input_ids", Kind::kIds},
                                                                           {"text", Kind::kText},
                                                                           {"messages", Kind::kChat},
                                                                           {"conversations", Kind::kChat},
                                                                           {"conversation", Kind::kChat},
                                                                           {"instruction", Kind::kChat},
                                                                           {"prompt", Kind::kChat},
                                                                           {"question", Kind::kChat},
                                                                           {"completion", Kind::kChat},
                                                                           {"input", Kind::kChat},
                                                                           {"request", Kind::kChat}});
constexpr std::array kFurtherKeys = {"attention_mask", "tools",   "system",  "system_prompt",
                                     "instructions",   "history", "context", "output",
                                     "response",       "answer",  "chosen",  "chat_template_kwargs"};

// A table's cell may hold a whole record as a string.
bool quotes_record(const Json& value) {
  if (!value.is_string() || !value.get_ref<const std::string&>().starts_with('{')) return false;
  try {
    const Field inner = Record({value.get<std::string>()}).outline();
    return std::ranges::any_of(kLeadingKeys, [&](const auto& row) { return inner[row.first].exists(); });
  } catch (const Error&) {
    return false;
  }
}

// Makes a record of one column's value, which may be a text, ids, messages or a record itself.
std::string record_in_column(const Record& record, const DataChoice& choice) {
  const Field& outline = record.outline();
  if (outline.json().is_null() || outline.json() == Json::object()) return "null";
  if (!outline.json().is_object()) outline.fail("it has no columns", "leave out " + choice.option("column"));
  if (!record.fills(choice.column)) return "null";
  std::string value = record.member(choice.column);
  if (value.starts_with("\"{")) {
    const Json text = parse_json(value, JsonSyntax::kStrict, outline.file());
    if (quotes_record(text)) value = text.get<std::string>();
  }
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

Kind kind_of(const RecordText& text) {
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
  return Kind::kUnknown;
}

}  // namespace

std::vector<std::string> DataChoice::keys() const {
  if (!column.empty()) return {column, "tools", "attention_mask"};
  std::vector<std::string> all = mapped<std::string>(kLeadingKeys, [](const auto& row) { return row.first; });
  append(all, kFurtherKeys);
  return all;
}

Sample sample_of(RecordText text, const DataChoice& choice) {
  if (!choice.column.empty()) {
    const Record whole(text);
    const Json& json = whole.outline().json();
    if (json.is_object() && !json.empty() && !json.contains(choice.column)) return {Kind::kUnknown, std::move(text)};
    text.source = record_in_column(whole, choice);
  }
  const Kind kind = kind_of(text);
  return {kind, std::move(text)};
}

bool SkippedRecords::count(const Sample& sample, const DataChoice& choice) {
  if (sample.kind != Kind::kUnknown) {
    ++(sample.kind == Kind::kEmpty ? empty : usable_);
    return sample.kind == Kind::kEmpty;
  }
  if (unknown++ == 0) {
    const Field record = Record(sample.record).outline();
    const auto keys = mapped(record.json().items(), [](const auto& item) { return item.key(); });
    const std::string lacking = choice.column.empty() ? "text, input_ids, messages, instruction or prompt"
                                                      : "sample in " + printable(choice.column);
    first_unknown = {
        .file = sample.record.file,
        .place = sample.record.place,
        .cause = fmt::format("the record has no {}; its keys are {}", lacking, printable(comma_list(keys))),
        .remedy = fmt::format("give {} the key of a text, ids or messages", choice.option("column"))};
  }
  constexpr int64_t kEnoughToTell = 1000;
  if (unknown > kEnoughToTell) require_few();
  return true;
}

void SkippedRecords::require_few() const {
  if (unknown > 0 && unknown >= usable_) throw Error(first_unknown);
}

}  // namespace tare
