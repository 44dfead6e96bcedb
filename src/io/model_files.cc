#include "io/model_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr size_t kLongestName = 96;

// The cache keeps a snapshot in REPOSITORY/snapshots/COMMIT, and its contents in REPOSITORY/blobs or, where
// repositories share them, in a `blobs` beside REPOSITORY. Either may be a link to another disk.
bool is_blob_of(const Path& real_file, const Path& real_folder) {
  for (Path above = real_folder.parent_path(); above.has_filename(); above = above.parent_path()) {
    if (above.filename() != "snapshots") continue;
    const Path repository = above.parent_path();
    if (real_file.parent_path() == repository / "blobs") return true;
    return is_hash(real_file.filename().string()) &&
           (is_within(real_file, repository / "blobs") || is_within(real_file, repository.parent_path() / "blobs"));
  }
  return false;
}

}  // namespace

Path file_in_model(const Path& folder, std::string_view name) {
  while (name.starts_with("./")) name.remove_prefix(2);
  if (!is_inner_name(name)) {
    throw Error({.file = folder,
                 .cause = fmt::format("\"{}\" is not the name of a file inside this folder", printable(name)),
                 .remedy = "keep the model's files in its folder, and name them relative to it"});
  }
  Path path = folder / name;
  const Path real = real_path(path);
  if (is_within(real, folder) || is_blob_of(real, real_path(folder))) return path;
  throw Error({.file = path,
               .cause = fmt::format("it is a link to {}, outside the model's folder", real.string()),
               .remedy = "if you trust the link, put a copy or a hard link in its place"});
}

bool is_inner_name(std::string_view name) {
  const auto is_control = [](unsigned char c) { return c < 0x20 || c == 0x7F; };
  const auto is_special = [](std::string_view part) { return part.empty() || part == "." || part == ".."; };
  return std::ranges::none_of(name, is_control) && std::ranges::none_of(split(name, '/'), is_special);
}

void refuse_pickled_weights(const std::string& model, std::string_view file) {
  if (!file.starts_with("pytorch_model") || !file.ends_with(".bin")) return;
  // A name that the shell or Python would read as more than text stays out of the command.
  const bool is_plain = model.find_first_of("'\"\\$`!") == std::string::npos;
  throw Error(
      {.file = model,
       .cause = "its weights are pickles (pytorch_model*.bin), which can run code; tare reads safetensors",
       .remedy = fmt::format("convert them, and give the folder `converted` instead: python -c \"import "
                             "transformers as t; [c.from_pretrained('{}').save_pretrained('converted') for c in "
                             "(t.AutoModelForCausalLM, t.AutoTokenizer)]\"",
                             is_plain ? model : "FOLDER")});
}

bool is_repository_name(std::string_view name) {
  const auto is_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  const auto is_part = [&](std::string_view part) {
    return !part.empty() && part.size() <= kLongestName && is_word(part.front()) && is_word(part.back()) &&
           std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
  };
  const std::vector<std::string_view> parts = split(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, is_part) && !name.ends_with(".git") &&
         name.find("--") == std::string_view::npos && name.find("..") == std::string_view::npos;
}

std::optional<std::string> repository_of(const Path& snapshot) {
  constexpr std::string_view kPrefix = "models--";
  std::string name = snapshot.parent_path().parent_path().filename();
  if (!name.starts_with(kPrefix)) return std::nullopt;
  name.erase(0, kPrefix.size());
  const size_t dashes = name.find("--");
  return dashes != std::string::npos ? name.replace(dashes, 2, "/") : name;
}

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tare
