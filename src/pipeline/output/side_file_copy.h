// Copies a source's side files, such as its tokenizer, into an output, without the local paths in them. It also lists
// what stays behind.
#pragma once

#include <string>
#include <vector>

#include "io/local_paths.h"
#include "layouts/checkpoint.h"
#include "pipeline/resume/staging.h"

namespace tare {

struct SideFiles {
  std::vector<std::string> copied;
  std::vector<std::string> skipped;  // These entries of the source are neither copied nor rewritten.
};

class SideFileCopy {
 public:
  // A conversion keeps the source's bases. In a new quantization they would describe the wrong source.
  enum class BasisUse : uint8_t { kDrop, kKeep };

  SideFileCopy(const Checkpoint& source, const Layout& layout, const Path& output, BasisUse basis = BasisUse::kDrop);

  const SideFiles& files() const { return files_; }
  int64_t bytes() const;
  // Gives the source's config.json, cleaned so that the output's can start from it.
  Json config();

  void stage(const Staging& staging);
  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  SideFileCopy(const Checkpoint& source, const Layout& layout, const Path& output, BasisUse basis,
               const std::vector<Path>& side_files);

  std::string origin_of(const std::string& copied) const;

  const Checkpoint& source_;
  PathScrubber scrubber_;
  SideFiles files_;
  std::vector<std::string> warnings_;
};

}  // namespace tare
