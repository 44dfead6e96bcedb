#include "text/data/data_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "io/archive.h"
#include "text/data/splits.h"
#include "text/data/tables.h"

namespace tare {
namespace {

constexpr int kDataFolderLevels = 6;
// A file gives at most so many times its size, or else so many bytes. A pipe has no size.
constexpr int64_t kMostExpansion = 200;
constexpr int64_t kMostOfPipe = kGiB + kMiB;
constexpr int64_t kWorthProgress = 64 * kMiB;
constexpr std::array kSpreadsheets = {".xlsx", ".xls", ".ods", ".numbers"};

struct NeverEnds : std::exception {};

void list_data(const Path& folder, const Path& below, int levels, std::vector<std::string>& names) {
  for (const Path& path : list_folder(folder)) {
    const std::string name = path.filename();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (!is_folder(path)) {
      if (is_file(path) || !path_exists(path)) names.push_back(below / name);  // A broken link is reported later.
    } else if (levels > 0) {
      list_data(path, below / name, levels - 1, names);
    }
  }
}

bool is_other_file(const Path& name) {
  return !is_data_file(name.filename().native()) && !describes_data(name.filename().native());
}

int64_t size_of(const Path& path) { return is_file(path) ? File::open(path).size() : 0; }

class DataWalk {
 public:
  DataWalk(const DataChoice& choice, const DataVisitor& visitor, Progress& progress)
      : choice_(choice), visitor_(visitor), progress_(progress) {}

  bool visit(const Path& path) {
    if (contains(kSpreadsheets, data_extension(path.native())))
      throw Error({.file = path, .cause = "spreadsheets are not read", .remedy = "save it as CSV, in UTF-8"});
    if (!ArrowRecords::reads(path)) return visit_members(path);
    if (!arrow_) arrow_.emplace();
    arrow_->open(path, choice_.keys());
    const bool goes_on = visitor_.on_records(*arrow_);
    progress_.advance(static_cast<double>(size_of(path)));
    return goes_on;
  }

  int64_t others() const { return others_; }

 private:
  bool visit_members(const Path& path) {
    Unpacker unpacker(path);
    int64_t allowed = std::max(kMostOfPipe, kMostExpansion * std::min(size_of(path), kGiB * kMiB));
    int64_t reported = 0;
    const auto read = [&](int64_t count) {
      allowed -= count;
      if (allowed < 0) throw NeverEnds();
      progress_.advance(static_cast<double>(unpacker.bytes_taken() - reported));
      reported = unpacker.bytes_taken();
      return unpacker.read(count);
    };
    while (const std::optional<std::string> member = unpacker.next()) {
      if (!member->empty() && is_other_file(*member)) ++others_;
      if (!member->empty() && !is_data_file(Path(*member).filename().native())) continue;
      if (!visit_text(TextReader(member->empty() ? path : path / *member, read))) return false;
    }
    return true;
  }

  bool visit_text(TextReader text) {
    const std::string name = text.name();
    const std::string extension = data_extension(name);
    if (ArrowRecords::reads("table" + extension))
      throw Error({.file = name, .cause = "a table cannot be read while it is packed", .remedy = "unpack it first"});
    if (extension == ".csv" || extension == ".tsv") {
      CsvRecords rows(std::move(text), choice_.column);
      return visitor_.on_records(rows);
    }
    DataFile file(std::move(text), extension);
    if (file.has_records()) return visitor_.on_records(file);
    if (choice_.column.empty()) return visitor_.on_text(file);
    throw Error({.file = name,
                 .cause = "it is plain text, which has no columns",
                 .remedy = fmt::format("leave out {}; a table's name must end in .csv", choice_.option("column"))});
  }

  const DataChoice& choice_;
  const DataVisitor& visitor_;
  Progress& progress_;
  std::optional<ArrowRecords> arrow_;
  int64_t others_ = 0;
};

}  // namespace

DataFiles data_files_at(const Path& path, const DataChoice& choice) {
  if (!is_folder(path)) {
    if (is_file(path) && size_of(path) == 0) {
      throw Error({.file = path,
                   .cause = "it is empty",
                   .remedy = "give a file with text in it, or none to use the built-in text"});
    }
    if (choice.split.empty()) return {.paths = {path}};
    throw Error({.file = path, .cause = "a file has no splits", .remedy = "leave out " + choice.option("split")});
  }
  std::vector<std::string> names;
  list_data(path, "", kDataFolderLevels, names);
  return {mapped(choose_files(path, names, choice, false), [&](const std::string& name) { return path / name; }),
          std::ranges::count_if(names, is_other_file)};
}

DataVisit visit_data(const std::vector<Path>& files, const DataChoice& choice, const ProgressSink& sink,
                     const DataVisitor& visitor) {
  int64_t total = 0;
  for (const Path& path : files) total += size_of(path);
  Progress progress(total > kWorthProgress ? sink : ProgressSink(), "reading the data", static_cast<double>(total));
  DataWalk walk(choice, visitor, progress);
  bool has_ended = true;
  try {
    for (const Path& path : files) {
      if (!walk.visit(path)) break;
    }
  } catch (const NeverEnds&) {
    has_ended = false;
  }
  progress.finish();
  return {has_ended, walk.others()};
}

}  // namespace tare
