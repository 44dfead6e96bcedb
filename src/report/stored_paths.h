// An output gets published, so what is stored in it names each local file by its last part alone.
#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace tare {

// "/home/me/logs/chat.jsonl" gives "chat.jsonl".
std::string last_part(const std::string& path);

// Shortens each mention of these paths, in every string of a report.
void shorten_paths(std::vector<std::string> paths, Json& report);

}  // namespace tare
