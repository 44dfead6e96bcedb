#pragma once

#include "graph/config/config.h"
#include "jobs/build_files.h"

namespace tare {

// The files of a build. They are written aside, and moved into the output folder together, the model last but for the
// report. Only files that tare wrote are replaced, and none that the build reads.
class BuildOutput {
 public:
  // Refuses a model that is there, unless tare wrote it and `overwrite` is given.
  BuildOutput(BuildConfig& config, const OnnxModel& source, bool overwrite);
  BuildOutput(const BuildOutput&) = delete;
  BuildOutput& operator=(const BuildOutput&) = delete;
  ~BuildOutput();

  Path final_path(const Path& name) const { return folder_ / name; }
  const Path& staging_folder() const { return staging_; }
  const Path& work_folder() const { return work_folder_; }

  // Refuses now, before the work, what commit() would refuse.
  void require_room(const std::vector<Path>& planned) const;
  // Where to write the file that will have this name.
  Path stage(const Path& name);
  // By name, of the files that have been staged and are named after the model.
  Json checksums() const;
  // Also removes the files of an earlier build of this model that this one lacks.
  void commit();

  const BuildFiles names;

 private:
  std::vector<Path> staged_files() const;
  bool is_input(const Path& name) const;
  void require_room(const std::vector<Path>& planned, const std::set<Path>& ours) const;

  Path folder_;
  bool overwrite_;
  std::set<Path> inputs_;  // Real paths.
  Path staging_;
  Path work_folder_;
  bool made_folder_ = false;
  std::optional<File> lock_;
  std::vector<Path> staged_;
};

}  // namespace tare
