#include "io/model_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <string>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

constexpr std::string_view kChatTemplates = "additional_chat_templates";

constexpr auto kWeights = std::to_array<std::string_view>(
    {"bin",     "ckpt",    "distcp", "engine", "ggml", "gguf", "h5",          "hdf5", "keras", "litertlm",  "llamafile",
     "mlmodel", "msgpack", "nemo",   "npy",    "npz",  "onnx", "ort",         "ot",   "pb",    "pdiparams", "pdparams",
     "pickle",  "pkl",     "plan",   "pt",     "pte",  "pth",  "safetensors", "task", "tflite"});
constexpr auto kArchives = std::to_array<std::string_view>({"7z", "tar", "tgz", "zip"});
constexpr auto kMedia =
    std::to_array<std::string_view>({"avi", "avif", "bmp", "flac", "gif", "ico", "jpeg", "jpg", "mkv",  "mov",
                                     "mp3", "mp4",  "ogg", "png",  "svg", "tif", "tiff", "wav", "webm", "webp"});
constexpr auto kProse = std::to_array<std::string_view>({"jinja", "md", "py", "txt"});

bool is_among(std::string_view word, std::span<const std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// Any extension counts, not only the last: model.safetensors.index.json, model.ckpt.meta, model.gguf.part1of2.
bool is_bulk(const std::string& file_name) {
  const std::vector<std::string_view> parts = split(file_name, '.');
  if (is_among(parts.back(), kProse)) return false;
  return std::ranges::any_of(std::span(parts).subspan(1), [](std::string_view extension) {
    return is_among(extension, kWeights) || extension.starts_with("onnx_data") || is_among(extension, kArchives) ||
           is_among(extension, kMedia);
  });
}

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

bool is_side_file(const Path& relative) {
  if (!is_inner_name(relative.string())) return false;
  if (relative.has_parent_path() && relative.parent_path() != kChatTemplates) return false;
  const std::string name = lower_case(relative.filename().string());
  return !name.starts_with('.') && !is_bulk(name);
}

std::vector<Path> list_side_files(const Path& folder) {
  std::vector<Path> entries = list_folder(folder);
  if (is_folder(folder / kChatTemplates)) {
    std::ranges::copy(list_folder(file_in_model(folder, kChatTemplates)), std::back_inserter(entries));
  }
  std::vector<Path> side_files;
  for (const Path& entry : entries) {
    Path relative = entry.lexically_relative(folder);
    if (!is_side_file(relative) || is_folder(entry)) continue;
    if (!path_exists(file_in_model(folder, relative.string()))) {
      throw Error({.file = entry,
                   .cause = "it is a link to a file that is not there",
                   .remedy = "remove the link, or copy the model again with its links followed (cp -rL)"});
    }
    if (is_file(entry)) side_files.push_back(std::move(relative));
  }
  std::ranges::sort(side_files);
  return side_files;
}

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

bool is_hash(std::string_view text) {
  return (text.size() == 40 || text.size() == 64) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace tare
