#include "text/chat/chat_template.h"

#include <fmt/format.h>

#include "base/error.h"
#include "io/gguf_files.h"
#include "text/chat/template_files.h"

namespace tare {
namespace {

// NOLINTBEGIN(clang-diagnostic-c23-extensions): both compilers take #embed in C++ too.
constexpr unsigned char kRecordsSource[] = {
#embed "chat_records.py"
};
constexpr unsigned char kTemplateSource[] = {
#embed "chat_template.py"
};
constexpr unsigned char kGoSource[] = {
#embed "go_template.py"
};
constexpr unsigned char kServerSource[] = {
#embed "chat_server.py"
};
// NOLINTEND(clang-diagnostic-c23-extensions)

[[noreturn]] void refuse_missing_template(const Path& folder, const std::string& other_remedy) {
  throw Error(
      {.file = folder,
       .cause = "it has no chat template",
       .remedy = is_gguf(folder) ? other_remedy : "put one in its folder as chat_template.jinja, or " + other_remedy});
}

}  // namespace

bool ChatTemplate::exists_in(const Path& model_folder) { return !TemplateFiles(model_folder).file.empty(); }

ChatTemplate::ChatTemplate(const Path& model_folder)
    : folder_(model_folder),
      helper_({{"chat_records", kRecordsSource},
               {"chat_template", kTemplateSource},
               {"go_template", kGoSource},
               {"chat_server", kServerSource}},
              "jinja2") {
  const TemplateFiles files(model_folder);
  file_ = files.file;
  end_token_ = Json(files.tokens).value("eos_token", "");
  call("load", {{"sources", files.sources}, {"tokens", files.tokens}});
}

Json ChatTemplate::call(std::string_view function, JsonObject arguments) {
  Json reply = helper_.call(function, std::move(arguments));
  if (!reply.contains("error")) return reply;
  throw Error({.file = file_.empty() ? folder_ : file_,
               .cause = "the chat template failed: " + printable(reply.value("error", "")),
               .remedy = "mend the template, or render the chats yourself and give their text"});
}

RenderedChat ChatTemplate::render(const RecordText& record, int64_t answers_within) {
  const Json reply = call("record", {{"source", record.source}, {"answers_within", answers_within}});
  if (reply.contains("needs_template")) refuse_missing_template(folder_, "give the chats as text");
  if (reply.contains("malformed")) {
    throw Error({.file = record.file,
                 .place = record.place,
                 .cause = "it is not a chat: " + printable(reply.value("malformed", "")),
                 .remedy = R"(write it as {"messages": [{"role": "user", "content": "..."}, ...]})"});
  }
  if (reply.contains("rejected")) return {.rejection = "\"" + printable(reply.value("rejected", ""), 200) + "\""};
  return {.text = reply.value("text", ""),
          .answers = reply.value("answers", decltype(RenderedChat::answers)()),
          .other_parts = reply.value("other_parts", int64_t{0}),
          .unshown = reply.value("unshown", int64_t{0})};
}

std::string ChatTemplate::prompt(const std::vector<Turn>& turns, std::string_view answer_start) {
  if (file_.empty()) refuse_missing_template(folder_, "leave out --chat");
  JsonArray pairs;
  for (const Turn& turn : turns) pairs.emplace_back(JsonArray{turn.role, turn.text});
  return call("prompt", {{"turns", pairs}, {"answer_start", answer_start}}).value("text", "");
}

std::string ChatTemplate::in_go(std::string_view bos) { return call("in_go", {{"bos", bos}}).value("text", ""); }

std::string user_turn_opening(const Path& model_folder) try {
  if (!ChatTemplate::exists_in(model_folder)) return "";
  return ChatTemplate(model_folder).call("user_turn_opening", {}).value("text", "");
} catch (const Error& error) {
  if (error.problem().fault != Fault::kInput) throw;
  return "";
}

}  // namespace tare
