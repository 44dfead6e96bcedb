// Reads configs and recipes that were pasted from a web page or a chat.
#pragma once

#include "io/field.h"

namespace tare {

// Reads the file, and replaces typographic quotes and spaces with plain ones.
std::string read_pasted_text(const Path& path, int64_t max_bytes);

// Returns the lines between a pair of code fences. The other lines become blank, so that errors name the right line.
std::string without_fences(const std::string& text);

// Returns the first cell of each row if the text is a Markdown table, as a file copied from a code viewer is.
std::string without_table_pipes(const std::string& text);

// Parses one JSON object, which may have a title or a code fence around it.
Field parse_pasted_json(std::string_view text, const Path& path);

inline Field read_pasted_json(const Path& path, int64_t max_bytes) {
  return parse_pasted_json(read_pasted_text(path, max_bytes), path);
}

}  // namespace tare
