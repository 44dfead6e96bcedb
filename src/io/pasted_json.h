#pragma once

#include "io/field.h"

namespace tare {

// One JSON object as it comes out of a web page, a chat or an editor: with a title or a code fence around it, and with
// typographic quotes or spaces.
Field read_pasted_json(const Path& path, int64_t max_bytes);

}  // namespace tare
