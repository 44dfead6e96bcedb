#include "text/chat/template_files.h"

#include <fmt/format.h>

#include "io/gguf_files.h"
#include "io/model_files.h"
#include "io/text_file.h"
#include "text/gguf_tokenizer.h"
#include "text/unicode.h"

namespace tare {
namespace {

constexpr int64_t kLongestTemplate = 16 * kMiB;

}  // namespace

TemplateFiles::TemplateFiles(const Path& model) {
  if (is_gguf(model)) {
    add_gguf(read_gguf(model).keys);
  } else {
    add_folder(model);
  }
  if (file.empty()) sources.clear();
}

void TemplateFiles::add(const std::string& kind, const std::string& source, const Path& path) {
  if (kind == "default" || kind == "tool_use") sources[kind] = source;
  if (kind == "default") file = path;
}

void TemplateFiles::add_settings(const Field& settings) {
  for (const auto& [key, value] : settings.members()) {
    if (!key.ends_with("_token")) continue;
    const Field spelling = value.json().is_object() ? value["content"] : value;
    if (spelling.json().is_string()) tokens[key] = spelling.string();
  }
  const Field listed = settings["chat_template"];
  if (listed.json().is_array()) {
    for (const Field& one : listed.items()) add(one["name"].string(), one["template"].string(), settings.file());
  } else if (listed.present()) {
    add("default", listed.string(), settings.file());
  }
}

void TemplateFiles::add_folder(const Path& folder) {
  for (const char* name : {"special_tokens_map.json", "chat_template.json", "tokenizer_config.json"}) {
    if (const Path path = file_in_model(folder, name); is_file(path)) add_settings(Field::read(path));
  }
  for (const auto& [kind, name] :
       {std::pair("default", "chat_template.jinja"), {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (const Path path = file_in_model(folder, name); is_file(path))
      add(kind, read_text(path, kLongestTemplate), path);
  }
}

void TemplateFiles::add_gguf(const Field& keys) {
  for (const char* kind : {"default", "tool_use"}) {
    const Field source = keys[gguf_template_key(kind)];
    if (!source.present()) continue;
    if (std::ssize(source.string()) > kLongestTemplate || !is_utf8(source.string())) {
      source.fail_type(fmt::format("at most {} MiB of UTF-8", kLongestTemplate / kMiB));
    }
    add(kind, source.string(), keys.file());
  }
  for (const auto& [key, role] :
       {std::pair("bos_token", "bos"), {"eos_token", "eos"}, {"unk_token", "unknown"}, {"pad_token", "padding"}}) {
    if (const auto spelling = gguf_special_token(keys, role)) tokens[key] = *spelling;
  }
}

std::string gguf_template_key(std::string_view kind) {
  return kind == "default" ? "tokenizer.chat_template" : fmt::format("tokenizer.chat_template.{}", kind);
}

}  // namespace tare
