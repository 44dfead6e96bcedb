// Walks over the files of a user's data, whatever their forms.
#pragma once

#include <functional>
#include <vector>

#include "base/progress.h"
#include "text/data/data_file.h"
#include "text/data/sample.h"

namespace tare {

struct DataFiles {
  std::vector<Path> paths;
  int64_t others = 0;  // So many files of a folder were left out for their extensions.
};

// Returns the path itself, or the chosen files in and below a folder, in order.
DataFiles data_files_at(const Path& path, const DataChoice& choice);

// Each returns whether to go on.
struct DataVisitor {
  std::function<bool(DataFile&)> on_text;
  std::function<bool(RecordReader&)> on_records;
};

struct DataVisit {
  bool has_ended = true;  // It is false if the visit had to stop in a pipe or a compressed file that may never end.
  int64_t others = 0;     // So many files of archives were left out for their extensions.
};

DataVisit visit_data(const std::vector<Path>& files, const DataChoice& choice, const ProgressSink& sink,
                     const DataVisitor& visitor);

}  // namespace tare
