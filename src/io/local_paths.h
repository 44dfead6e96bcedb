// Keeps local paths out of what tare writes, since outputs get published. Trainers and exporters leave such paths in a
// model's configs, README and ONNX metadata.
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

  // Returns the settings of one of the side files, without local paths or a hub token.
  Json scrubbed(Json settings, const std::string& file);
  // Returns what to write in place of a side file, or nothing if it can be copied as it is.
  std::optional<std::string> rewritten(const std::string& file);
  // Returns, as "file: key", the scrubbed settings that a loader might follow and that now lead nowhere.
  const std::set<std::string>& loose_ends() const { return loose_ends_; }

 private:
  void scrub(Json& value, const std::string& key, const std::string& file);
  std::string scrubbed_setting(const std::string& text, const std::string& key, const std::string& file);
  std::string scrubbed_readme(std::string_view text);

  Path folder_;
  std::set<std::string> held_;                  // These are the side files and their folders.
  std::map<std::string, std::string> renamed_;  // It maps each absolute path that was found to its replacement.
  std::set<std::string> loose_ends_;
};

// Cuts each word that is an absolute path to its last component, or to the repository's name for a snapshot in the
// hub's cache, and removes hub tokens.
std::string without_local_paths(std::string_view text);

// Cuts each absolute path, POSIX's or Windows', to its last component. It serves ONNX metadata, where a path may stand
// in a Python dict or after a label. URLs stay.
std::string without_folders(std::string_view text);

// "data/images/" gives "images".
std::string last_component(const std::string& path);

}  // namespace tare
