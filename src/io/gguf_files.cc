#include "io/gguf_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"
#include "io/model_files.h"
#include "io/shard_reader.h"

namespace tare {
namespace {

constexpr int64_t kMostSplits = 65'535;

bool has_gguf_name(const Path& path) { return lower_case(path.extension().native()) == ".gguf"; }

// Returns what precedes "-00001-of-00003.gguf", or else the whole name.
std::string split_stem(const Path& path) {
  const std::string name = path.filename();
  const size_t ending = gguf_file_name("", 0, 2).size();
  const bool is_split = name.size() > ending && std::string_view(name).substr(name.size() - ending + 6, 4) == "-of-";
  return is_split ? name.substr(0, name.size() - ending) : name;
}

// Publishers keep a tower's weights and an imatrix beside the model.
bool is_aside(const Path& path) {
  const std::string name = lower_case(path.filename().native());
  return name.find("mmproj") != std::string::npos || name.find("imatrix.gguf") != std::string::npos;
}

std::vector<Path> gguf_models_in(const Path& folder) {
  std::vector<Path> models;
  for (const Path& path : list_folder(folder)) {
    // macOS adds files whose names start with "._".
    if (!has_gguf_name(path) || path.filename().native().starts_with('.')) continue;
    if (models.empty() || split_stem(models.back()) != split_stem(path)) models.push_back(path);
  }
  if (!std::ranges::all_of(models, is_aside)) std::erase_if(models, is_aside);
  return models;
}

Path only_gguf_model(const Path& folder) {
  const std::vector<Path> models = gguf_models_in(folder);
  if (models.size() == 1) return file_in_model(folder, models[0].filename().native());
  throw Error({.file = folder,
               .cause = fmt::format("it holds {} GGUF models: {}", models.size(),
                                    some_of(mapped<std::string>(models, &Path::filename))),
               .remedy = "give the path of one"});
}

}  // namespace

bool is_gguf(const Path& model) {
  if (is_folder(model)) return !has_weights(model) && !gguf_models_in(model).empty();
  // Ollama's blobs have no extension.
  return is_file(model) && (has_gguf_name(model) || read_start(model, 4) == "GGUF");
}

const GgufTensor* GgufFiles::find(std::string_view name) const {
  const auto found = std::ranges::find(tensors, name, &GgufTensor::name);
  return found != tensors.end() ? &*found : nullptr;
}

GgufFiles read_gguf(const Path& model) {
  constexpr const char* kOneSplit = "take all the files from one upload, under their own names";
  const Path given = is_folder(model) ? only_gguf_model(model) : model;
  GgufHeader own = read_gguf_header(File::open(given));
  GgufFiles files{{given}, Field(std::move(own.keys), given), std::move(own.tensors)};
  const int64_t count = files.keys["split.count"].integer_or(0);
  if (count <= 1) return files;
  if (count > kMostSplits) files.keys["split.count"].fail_type("at most 65535");
  if (split_stem(given) == given.filename().native()) {
    throw Error({.file = given,
                 .cause = fmt::format("it is one of {} files, but its name does not end like {}", count,
                                      gguf_file_name("", 0, count)),
                 .remedy = kOneSplit});
  }
  files.paths.clear();
  files.tensors.clear();
  std::unordered_set<std::string> names;
  for (int64_t index = 0; index < count; ++index) {
    const Path& path = files.paths.emplace_back(given.parent_path() / gguf_file_name(split_stem(given), index, count));
    if (!path_exists(path)) {
      throw Error({.file = path,
                   .cause = fmt::format("it is missing, but {} is one of {} files", given.filename().native(), count),
                   .remedy = kOneSplit});
    }
    GgufHeader header = read_gguf_header(File::open(path));
    const Field keys(std::move(header.keys), path);
    if (keys["split.no"].integer() != index) keys["split.no"].fail("it does not fit the file's name", kOneSplit);
    if (index == 0) files.keys = keys;
    for (GgufTensor& tensor : header.tensors) {
      if (!names.insert(tensor.name).second)
        throw Error({.file = path, .place = tensor.name, .cause = "an earlier file has it too", .remedy = kOneSplit});
      files.tensors.push_back(std::move(tensor));
    }
  }
  if (const Field total = files.keys["split.tensors.count"]; total.integer() != std::ssize(files.tensors))
    total.fail(fmt::format("it is {}, but the files hold {}", total.integer(), files.tensors.size()), kOneSplit);
  return files;
}

bool is_first_gguf_file(const std::string& name) {
  const std::string stem = split_stem(name);
  return has_gguf_name(name) && (stem == name || name.starts_with(stem + "-00001-"));
}

std::string gguf_file_name(std::string_view stem, int64_t index, int64_t count) {
  return count == 1 ? fmt::format("{}.gguf", stem) : fmt::format("{}-{:05}-of-{:05}.gguf", stem, index + 1, count);
}

}  // namespace tare
