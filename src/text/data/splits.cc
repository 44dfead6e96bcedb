#include "text/data/splits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "io/file_kinds.h"
#include "text/regex.h"

namespace tare {
namespace {

constexpr std::array kCompressions = {".gz", ".bz2", ".xz", ".zst", ".zstd"};
constexpr std::array kDataExtensions = {".json",    ".jsonl", ".ndjson", ".jsonlines", ".csv",     ".tsv",
                                        ".parquet", ".pq",    ".arrow",  ".arrows",    ".feather", ".txt",
                                        ".md",      ".raw",   ".log",    ".zip"};
constexpr std::array kDescriptions = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"};

// These are the words by which `datasets` finds a split.
constexpr auto kSplitWords = std::to_array<std::pair<std::string_view, std::string_view>>({{"train", "train"},
                                                                                           {"training", "train"},
                                                                                           {"validation", "validation"},
                                                                                           {"valid", "validation"},
                                                                                           {"val", "validation"},
                                                                                           {"dev", "validation"},
                                                                                           {"test", "test"},
                                                                                           {"testing", "test"},
                                                                                           {"eval", "test"}});

std::string split_named_in(std::string_view part) {
  std::string words = lower_case(part);
  std::ranges::replace_if(words, [](char c) { return c < 'a' || c > 'z'; }, ' ');
  for (const std::string_view word : split(words, ' ')) {
    const auto* row = std::ranges::find(kSplitWords, word, [](const auto& one) { return one.first; });
    if (row != kSplitWords.end()) return std::string(row->second);
  }
  return "";
}

struct NamedFile {
  // A split is a folder's name, or what stands before "-00000-of-00004", or a word in the file's name.
  explicit NamedFile(std::string path) : name(std::move(path)) {
    static const Regex kShard(R"(-\d{5}-of-\d{5}.*)");
    std::vector<std::string_view> folders = tare::split(name, '/');
    const std::string_view leaf = folders.back();
    folders.pop_back();
    std::erase(folders, "data");
    std::string stem;
    kShard.partition(leaf, [&](std::string_view part, bool is_match) { stem += is_match ? "" : part; });
    if (!folders.empty() && !split_named_in(folders.back()).empty()) {
      split = folders.back();
      folders.pop_back();
    } else {
      split = stem != leaf ? stem : split_named_in(leaf);
    }
    subset = fmt::to_string(fmt::join(folders, "/"));
  }

  std::string label() const { return subset + (subset.empty() || split.empty() ? "" : "/") + split; }
  bool is_named(const std::string& wanted) const {
    const std::string usual = split_named_in(wanted);
    return wanted == split || wanted == label() || wanted == name || (subset + "/").starts_with(wanted + "/") ||
           (usual == split && contains(kSplitWords, std::pair<std::string_view, std::string_view>(wanted, usual)));
  }

  std::string name;
  std::string subset;
  std::string split;
};

template <class Key>
size_t kinds_among(const std::vector<NamedFile>& files, const Key& key) {
  std::set<std::string> kinds;
  for (const NamedFile& file : files) kinds.insert(std::invoke(key, file));
  return kinds.size();
}

// Keeps the files that pass, and returns true, if there are any.
template <class Test>
bool narrow(std::vector<NamedFile>& files, const Test& passes) {
  if (std::ranges::none_of(files, passes)) return false;
  std::erase_if(files, std::not_fn(passes));
  return true;
}

void keep_usual_split(std::vector<NamedFile>& files, bool is_for_evaluation) {
  for (const std::string_view usual : {"test", "validation", "train"}) {
    if (!is_for_evaluation && usual != "train") continue;
    if (narrow(files, [&](const NamedFile& file) { return file.split == usual; })) return;
    if (narrow(files, [&](const NamedFile& file) { return split_named_in(file.split) == usual; })) return;
  }
}

[[noreturn]] void refuse_split(const std::string& data_set, const std::vector<NamedFile>& files,
                               const DataChoice& choice, const std::string& cause) {
  constexpr size_t kMostShown = 1000;
  std::set<std::string> labels;
  for (const NamedFile& file : files) labels.insert(file.label().empty() ? file.name : file.label());
  throw Error({.file = data_set,
               .cause = cause,
               .remedy = fmt::format("give {} one of {}", choice.option("split"),
                                     printable(fmt::to_string(fmt::join(labels, ", ")), kMostShown))});
}

}  // namespace

std::string data_extension(std::string_view name) {
  Path path = lower_case(name);
  if (contains(kCompressions, path.extension())) path.replace_extension();
  const auto is_number = [](const std::string& ending) {
    return !ending.empty() && ending.find_first_not_of(".-_0123456789") == std::string::npos;
  };
  while (is_number(path.extension())) path.replace_extension();
  // logrotate's `dateext` gives names such as "a.log-20260101".
  const std::string extension = path.extension();
  const size_t date = extension.find('-');
  return date != std::string::npos && is_number(extension.substr(date)) ? extension.substr(0, date) : extension;
}

bool describes_data(std::string_view name) { return is_document(name) || contains(kDescriptions, name); }

bool is_data_file(std::string_view name) {
  return !name.starts_with('.') && !describes_data(name) && contains(kDataExtensions, data_extension(name));
}

std::vector<std::string> choose_files(const std::string& data_set, std::vector<std::string> names,
                                      const DataChoice& choice, bool is_repository) {
  std::erase_if(names, [](const std::string& name) { return !is_data_file(Path(name).filename().native()); });
  if (names.empty()) {
    throw Error({.file = data_set,
                 .cause = "it has no file of data",
                 .remedy = fmt::format("give one with files that end in {}", fmt::join(kDataExtensions, ", "))});
  }
  std::vector<NamedFile> files = mapped<NamedFile>(names);
  if (!choice.split.empty() && !narrow(files, [&](const NamedFile& file) { return file.is_named(choice.split); }))
    refuse_split(data_set, files, choice, fmt::format("it has no split \"{}\"", printable(choice.split)));
  if (is_repository) narrow(files, [](const NamedFile& file) { return file.name.ends_with(".parquet"); });
  std::vector<NamedFile> usual = files;
  keep_usual_split(usual, choice.is_for_evaluation);
  // Beside a folder's splits, its notes are no data.
  std::erase_if(files, [&, kept = mapped(usual, &NamedFile::split),
                        narrowed = usual.size() < files.size()](const NamedFile& file) {
    const bool is_loose = !is_repository && split_named_in(file.split).empty() && !file.name.ends_with(".md");
    return narrowed && !is_loose && !contains(kept, file.split);
  });
  if (is_repository) {
    if (choice.split.empty()) narrow(files, [](const NamedFile& file) { return file.subset.empty(); });
    const bool names_subset = !choice.split.empty() && files[0].name.find(choice.split + "/") != std::string::npos;
    if (kinds_among(files, &NamedFile::split) > 1 || (!names_subset && kinds_among(files, &NamedFile::subset) > 1))
      refuse_split(data_set, files, choice, "several of its subsets or splits could be meant");
  }
  return mapped(files, &NamedFile::name);
}

}  // namespace tare
