// An output gets published, so what is stored in it names each local file by its last part alone.
#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "tare/tare.h"

namespace tare {

// Keeps only the last part of each local path, so that "/home/me/logs/chat.jsonl" becomes "chat.jsonl".
QuantizeOptions without_folders(QuantizeOptions options);

// Shortens each mention of these paths, in every string of a report.
void shorten_paths(std::vector<std::string> paths, Json& report);

}  // namespace tare
