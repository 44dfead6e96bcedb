// Trainers leave the paths of their machine in a model's configs and README. An output gets those files without them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "io/json.h"

namespace tare {

class PathScrubber {
 public:
  // `side_files` are those of the model in `folder`.
  PathScrubber(Path folder, const std::vector<Path>& side_files);

  // The settings of one of the side files, without local paths or a token for the hub.
  Json scrubbed(Json settings, const std::string& file);
  // What to write in place of a side file, or nothing if it can be copied as it is.
  std::optional<std::string> rewritten(const std::string& file);
  // As "file: key", the settings so far that a loader might follow and that now lead nowhere.
  const std::set<std::string>& loose_ends() const { return loose_ends_; }

 private:
  void scrub(Json& value, const std::string& key, const std::string& file);
  std::string scrubbed_setting(const std::string& text, const std::string& key, const std::string& file);
  std::string scrubbed_readme(std::string_view text);

  Path folder_;
  std::set<std::string> held_;                  // The side files and their folders.
  std::map<std::string, std::string> renamed_;  // The absolute paths that were found, and what stands for them.
  std::set<std::string> loose_ends_;
};

// Each word that is an absolute path is cut to its last part.
std::string without_local_paths(std::string_view text);

}  // namespace tare
