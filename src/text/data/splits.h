// Chooses a data set's files among those of a folder or a repository, by their names.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/data/sample.h"

namespace tare {

// Returns the extension in lower case, without those of compression and of a log's rotation: ".jsonl" for
// "a.JSONL.2.gz".
std::string data_extension(std::string_view name);
// These take a name without a folder. A README, a licence and the JSON files of `datasets` describe a data set.
bool describes_data(std::string_view name);
bool is_data_file(std::string_view name);

// `names` are relative to `data_set`, which errors name. Of a user's own folder only the other splits are left out,
// whereas a repository's subsets and formats are kept apart too.
std::vector<std::string> choose_files(const std::string& data_set, std::vector<std::string> names,
                                      const DataChoice& choice, bool is_repository);

}  // namespace tare
