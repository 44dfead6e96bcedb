#pragma once

#include "io/field.h"

namespace tare {

// Settings as they come out of a web page, a chat or an editor, with typographic quotes and spaces made plain.
std::string read_pasted_text(const Path& path, int64_t max_bytes);

// The lines between a pair of code fences, with blank ones in place of the rest so that errors keep their place.
std::string without_fences(const std::string& text);

// The first cell of each row, if the text is a Markdown table, as a file copied from a code viewer is.
std::string without_table_pipes(const std::string& text);

// One JSON object, which may have a title or a code fence around it.
Field parse_pasted_json(std::string_view text, const Path& path);

inline Field read_pasted_json(const Path& path, int64_t max_bytes) {
  return parse_pasted_json(read_pasted_text(path, max_bytes), path);
}

}  // namespace tare
