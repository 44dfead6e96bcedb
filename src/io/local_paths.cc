#include "io/local_paths.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>

#include "base/strings.h"
#include "io/field.h"
#include "io/file_kinds.h"
#include "io/model_files.h"

namespace tare {
namespace {

// What a model reads or says is never a path, however it looks: "/think" is a token, and "/m/09x0r" a label.
constexpr auto kTextKeys = std::to_array<std::string_view>(
    {"token", "tokens", "tokens_decoder", "template", "label", "labels", "label2id", "prompt", "prompts", "strings",
     "pattern", "regex", "instruction", "instructions", "vocab"});
constexpr auto kPathKeys =
    std::to_array<std::string_view>({"path", "paths", "file", "files", "dir", "folder", "tower"});
// Under these keys, a name with one slash is a path too, and not a repository.
constexpr auto kLocalKeys = std::to_array<std::string_view>({"_file", "_files", "_dir", "_folder"});
constexpr auto kSecretKeys =
    std::to_array<std::string_view>({"api_key", "access_key", "secret", "secret_key", "password"});
constexpr auto kDataEndings = std::to_array<std::string_view>({".json", ".jsonl", ".csv", ".parquet", ".arrow"});
// Trainers save to these folders, so a name that starts with one is not a repository.
constexpr auto kRunFolders = std::to_array<std::string_view>(
    {"checkpoints", "ckpt", "ckpts", "experiments", "models", "out", "output", "outputs", "results", "runs", "saves"});
constexpr std::string_view kRemoved = "REMOVED";
constexpr std::string_view kWordEnds = " \t\r\n\"'`=,;()[]<>";

bool is_absolute(std::string_view text) {
  const bool has_drive = text.size() > 3 && std::isalpha(static_cast<unsigned char>(text[0])) != 0 && text[1] == ':' &&
                         (text[2] == '\\' || text[2] == '/');
  return has_drive || (text.size() > 1 && text.starts_with('/')) || text.starts_with("~/") ||
         text.starts_with("file://") || text.starts_with("\\\\");
}

bool starts_from_a_folder(std::string_view text) {
  return text.starts_with("./") || text.starts_with("../") || text.starts_with("$HOME/");
}

// Whether the text is a relative path to a data set, as a trainer's settings give it.
bool is_data_path(std::string_view text) {
  return text.find('/') != std::string_view::npos && text.find(':') == std::string_view::npos &&
         ends_with_any(text, kDataEndings);
}

// One slash is too little to go by, where nothing else says that the text is a path.
bool is_surely_a_path(std::string_view text) {
  return is_absolute(text) && !text.starts_with("//") && !text.starts_with("\\\\") &&
         (!text.starts_with('/') || text.find('/', 1) < text.size() - 1);
}

bool is_local_name(std::string_view name) {
  if (name.empty()) return false;
  const std::vector<std::string_view> parts = split(name, '/');
  return !is_repository_name(name) || parts.back().starts_with("checkpoint-") ||
         (parts.size() == 2 && contains(kRunFolders, parts[0]));
}

// Returns the path's last component, or the repository's name if it is a snapshot in the hub's cache.
std::string short_name(std::string_view path) {
  path = path.substr(0, path.find_last_not_of("/\\") + 1);
  if (const std::optional<std::string> repository = repository_of(path)) return *repository;
  return std::string(path.substr(path.find_last_of("/\\") + 1));
}

std::string with_words_changed(std::string_view text, const std::function<std::string(std::string_view)>& change,
                               std::string_view word_ends = kWordEnds) {
  std::string result;
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(word_ends));
    result += change(word);
    result += text.substr(word.size(), 1);
    text.remove_prefix(std::min(word.size() + 1, text.size()));
  }
  return result;
}

// A hub token has at least 30 letters and digits after its prefix.
bool is_hub_token(std::string_view word) {
  const auto is_alphanumeric = [](unsigned char c) { return std::isalnum(c) != 0; };
  return word.starts_with("hf_") && word.size() >= 33 && std::ranges::all_of(word.substr(3, 30), is_alphanumeric);
}

// Tokenizers and trainers save the arguments that they were given.
bool is_secret(const JsonObject::value_type& member) {
  const auto* text = member.second.get_ptr<const std::string*>();
  return text != nullptr && (is_hub_token(*text) || ends_with_any(lower_case(member.first), kSecretKeys));
}

template <class Unwanted>
void erase_members(JsonObject& object, const Unwanted& unwanted) {
  JsonObject kept;
  for (auto& member : object) {
    if (!unwanted(member)) kept.emplace_back(member.first, std::move(member.second));
  }
  object.swap(kept);
}

}  // namespace

std::string without_local_paths(std::string_view text) {
  return with_words_changed(text, [](std::string_view word) {
    if (is_hub_token(word)) return std::string(kRemoved);
    return is_surely_a_path(word) ? short_name(word) : std::string(word);
  });
}

std::string without_folders(std::string_view text) {
  // Metadata may hold a vocabulary, whose tokens can start with a slash and a sign.
  const auto is_path = [](std::string_view word) {
    return word.starts_with("file:/") ||
           (is_surely_a_path(word) && (word[0] != '/' || std::isalpha(static_cast<unsigned char>(word[1])) != 0));
  };
  const auto shorten = [&](std::string_view word) {
    // A label may come first, as in "weights:/home/...". After a URL's scheme, two slashes follow.
    const size_t label = is_path(word) ? 0 : word.find(':') + 1;
    if (!is_path(word.substr(label))) return std::string(word);
    const size_t name = word.find_last_of("/\\", word.find_last_not_of("/\\")) + 1;
    return std::string(word.substr(0, label)).append(word.substr(name));
  };
  return with_words_changed(text, shorten, std::string(kWordEnds) + "{}");
}

std::string last_component(const std::string& path) {
  const Path normal = Path(path).lexically_normal();
  return (normal.has_filename() ? normal : normal.parent_path()).filename();
}

PathScrubber::PathScrubber(Path folder, const std::vector<Path>& side_files) : folder_(std::move(folder)) {
  for (const Path& file : side_files) {
    for (Path part = file; !part.empty(); part = part.parent_path()) held_.insert(part);
  }
  const std::string own = real_path(folder_);
  if (is_surely_a_path(own)) renamed_[own] = short_name(own);
  // The README may repeat any path in the configs.
  for (const Path& file : side_files) {
    if (!is_readme(file.filename().native())) rewritten(file);
  }
}

std::string PathScrubber::scrubbed_setting(const std::string& text, const std::string& key, const std::string& file) {
  if (key == "auto_map")
    return is_local_name(text.substr(0, text.rfind("--"))) ? text.substr(text.rfind("--") + 2) : text;
  const bool names_origin = key.ends_with("name_or_path");
  const bool is_relative =
      (starts_from_a_folder(text) || (ends_with_any(key, kLocalKeys) && text.find('/') != std::string::npos)) &&
      text.find("://") == std::string::npos && !held_.contains((Path(file).parent_path() / text).lexically_normal()) &&
      text != "./";
  const bool is_path = is_relative || is_surely_a_path(text) ||
                       (names_origin && is_local_name(text) && !held_.contains(text)) ||
                       (ends_with_any(key, kPathKeys) && is_absolute(text));
  if (!is_path) return without_local_paths(text);
  std::string name = short_name(text);
  if (is_surely_a_path(text)) renamed_[text.substr(0, text.find_last_not_of('/') + 1)] = name;
  const bool is_repository = name.find('/') != std::string::npos;
  // Loaders set the model's own origin anew.
  if (key == "_name_or_path" || key == "name_or_path" || key == "base_model_name_or_path")
    return is_repository ? name : "";
  if (!is_repository && !held_.contains(Path(file).parent_path() / name)) loose_ends_.insert(file + ": " + key);
  return name;
}

void PathScrubber::scrub(Json& value, const std::string& key, const std::string& file) {
  // Servers also take the name of a template's file in place of the template.
  const auto* whole = value.get_ptr<const std::string*>();
  const bool names_template = whole != nullptr && is_surely_a_path(*whole) && whole->ends_with(".jinja");
  if (ends_with_any(key, kTextKeys) && !names_template) return;
  if (auto* text = value.get_ptr<std::string*>()) {
    if (key != "auto_map" || text->find("--") != std::string::npos) *text = scrubbed_setting(*text, key, file);
  } else if (auto* items = value.get_ptr<JsonArray*>()) {
    for (Json& item : *items) scrub(item, key, file);
  } else if (auto* members = value.get_ptr<JsonObject*>()) {
    erase_members(*members, is_secret);
    for (auto& [name, member] : *members) scrub(member, key == "auto_map" ? key : name, file);
  }
}

Json PathScrubber::scrubbed(Json settings, const std::string& file) {
  auto* members = settings.get_ptr<JsonObject*>();
  if (members != nullptr && Path(file).filename() == "tokenizer_config.json") {
    // A tokenizer finds its files beside it. Older ones would take a bare name as relative to the working folder.
    erase_members(*members, [&](const auto& member) {
      const auto* text = member.second.template get_ptr<const std::string*>();
      return member.first.ends_with("_file") && text != nullptr && text->find_first_of("/\\") != std::string::npos &&
             !held_.contains(Path(file).parent_path() / *text);
    });
  }
  scrub(settings, "", file);
  return settings;
}

// A path in an author's example is left alone. One in the metadata, or in a card that a trainer wrote, is this model's.
std::string PathScrubber::scrubbed_readme(std::string_view text) {
  const size_t end = text.starts_with("---") ? text.find("\n---") : std::string_view::npos;
  const std::string_view metadata = end == std::string_view::npos ? "" : text.substr(0, end);
  const bool is_generated = metadata.find("generated_from_trainer") != std::string_view::npos;
  with_words_changed(is_generated ? text : metadata, [&](std::string_view word) {
    word = word.substr(0, word.find_last_not_of("/.") + 1);
    if (is_surely_a_path(word) || starts_from_a_folder(word) || is_data_path(word))
      renamed_.emplace(word, short_name(word));
    return "";
  });
  return with_words_changed(text, [&](std::string_view word) {
    // A trainer links the base model by putting the hub's address before its path.
    constexpr std::string_view kHub = "https://huggingface.co/";
    const std::string_view path = word.starts_with(kHub) ? word.substr(kHub.size()) : word;
    if (is_hub_token(word)) return std::string(kRemoved);
    if (path.find('/') == std::string_view::npos || path.size() > 4 * kKiB) return std::string(word);
    for (size_t size = path.size(); size > 0 && size != std::string_view::npos;
         size = path.find_last_of("/.:", size - 1)) {
      const auto known = renamed_.find(std::string(path.substr(0, size)));
      if (known != renamed_.end()) return known->second + std::string(path.substr(size));
    }
    return std::string(word);
  });
}

std::optional<std::string> PathScrubber::rewritten(const std::string& file) {
  const std::string name = Path(file).filename();
  if (is_readme(name) && !name.ends_with(".pdf") && !name.ends_with(".docx")) {
    const std::string text = read_file(folder_ / file, 64 * kMiB);
    std::string clean = scrubbed_readme(text);
    return clean != text ? std::optional(std::move(clean)) : std::nullopt;
  }
  if (!is_settings_file(name) && name != kAdapterConfigFile) return std::nullopt;
  const std::optional<Field> settings = Field::try_read(folder_ / file);
  if (!settings) return std::nullopt;
  const std::string clean = dump_json(scrubbed(settings->json(), file), 2);
  return clean != dump_json(settings->json(), 2) ? std::optional(clean + "\n") : std::nullopt;
}

}  // namespace tare
