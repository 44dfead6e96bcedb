// Writes a build's files to a staging folder, and then moves them into place together, with the model and the report
// last. It replaces only files that tare wrote, and none that the build reads.
#pragma once

#include "graph/config/config.h"
#include "graph/output/files.h"

namespace tare {

class BuildOutput {
 public:
  // Refuses an existing model, unless tare wrote it and `overwrite` is given. Every build's page starts with
  // `page_prefix`.
  BuildOutput(BuildConfig& config, const OnnxModel& source, bool overwrite, std::string page_prefix);
  BuildOutput(const BuildOutput&) = delete;
  BuildOutput& operator=(const BuildOutput&) = delete;
  ~BuildOutput();

  const Path& staging_folder() const { return staging_; }
  const Path& work_folder() const { return work_folder_; }

  // Refuses now, before the work, what commit() would refuse.
  void require_writable(const std::vector<Path>& planned) const;
  // Gives the path at which to write the file that will have this name.
  Path stage(const Path& name);
  // Maps the name of each staged file that is named after the model to its fingerprint.
  Json fingerprints() const;
  // This also removes the files that an earlier build of this model has and this one lacks.
  void commit();

  const BuildFiles names;

 private:
  Path final_path(const Path& name) const { return folder_ / name; }
  std::vector<Path> staged_files() const;
  bool is_input(const Path& name) const;
  void require_writable(const std::vector<Path>& planned, const std::set<Path>& ours) const;

  Path folder_;
  bool overwrite_;
  std::string page_prefix_;
  std::set<Path> inputs_;  // Links in these paths are resolved.
  Path staging_;
  Path work_folder_;
  bool made_folder_ = false;
  std::optional<File> lock_;
  std::vector<Path> staged_;
};

}  // namespace tare
