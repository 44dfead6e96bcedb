// A model's side files are those that go with its weights: what loaders read, the licence and the README. Whatever
// else lies beside them may be private, and is neither downloaded nor copied. docs/hub.md lists them.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"

namespace tare {

// A folder or a repository. Names are relative to its top, which is the folder "".
struct FileTree {
  std::function<std::set<std::string>(const std::string& folder)> files_in;  // The names come without their folder.
  std::function<Path(const std::string& name)> fetch;  // It returns where to read a listed file, or an empty path.
};

// The result includes config.json. Only configs and code are fetched, to follow what they name.
std::set<std::string> select_side_files(const FileTree& tree);

// Returns a folder's side files, sorted. A broken link, or a link that file_in_model refuses, is an error.
std::vector<Path> list_side_files(const Path& folder);

}  // namespace tare
