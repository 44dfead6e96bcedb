#pragma once

#include <string>
#include <vector>

#include "io/local_paths.h"
#include "layouts/checkpoint.h"
#include "pipeline/resume/staging.h"

namespace tare {

struct SideFiles {
  std::vector<std::string> copied;
  std::vector<std::string> skipped;  // The source's entries that are neither copied nor rewritten.
};

// Takes a source's side files into an output, without their local paths, and accounts for what stays behind.
class SideFileCopy {
 public:
  SideFileCopy(const Checkpoint& source, const Path& output);

  const SideFiles& files() const { return files_; }
  int64_t bytes() const;
  // The source's config.json, as the output's starts from it.
  Json config();

  void stage(const Staging& staging);
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  SideFileCopy(const Checkpoint& source, const Path& output, const std::vector<Path>& side_files);

  const Checkpoint& source_;
  PathScrubber scrubber_;
  SideFiles files_;
  std::vector<std::string> warnings_;
};

}  // namespace tare
