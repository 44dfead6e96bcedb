#pragma once

#include <initializer_list>
#include <string_view>

#include "base/file.h"

namespace tare {

// For the parsers that read files. The process has one temporary folder, which each call empties first.

// Returns the file's path.
Path as_file(std::string_view input, std::string_view name);

// Form feeds divide the input among the files, and an empty part makes none. Returns the folder's path.
Path as_files(std::string_view input, std::initializer_list<std::string_view> names);

}  // namespace tare
