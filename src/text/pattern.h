#pragma once

#include "io/field.h"
#include "text/regex.h"

namespace tare {

// Compiles a pattern of tokenizer.json: {"String": text} or {"Regex": text}. The second is written for Oniguruma, and
// is rewritten where PCRE2 would read it differently. What cannot be rewritten is refused.
Regex read_pattern(const Field& pattern);

}  // namespace tare
