// Chooses a data set's files among those of a folder or a repository, by their names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/data/sample.h"

namespace tare {

// Returns the extension in lower case, after taking off one for compression: ".jsonl" for "a.JSONL.gz".
std::string data_extension(std::string_view name);
// The name has no folder. A README and the files in which `datasets` describes a data set hold no data.
bool is_data_file(std::string_view name);

// `names` are relative to `data_set`, which errors name. A user's own folder counts whole, unless all its files belong
// to splits, whereas a repository's subsets and formats are kept apart.
std::vector<std::string> choose_files(const std::string& data_set, std::vector<std::string> names,
                                      const DataChoice& choice, bool is_repository);

}  // namespace tare
