#pragma once

#include <string>
#include <string_view>

#include "io/field.h"

namespace tare {

// What a user can always do when tare cannot tokenize for a model.
inline constexpr std::string_view kTokenizeYourself =
    R"(tokenize the data yourself, and give it as JSON lines such as {"input_ids": [15, 2, 7]})";

[[noreturn]] inline void refuse_unsupported(const Field& field, const std::string& what) {
  field.fail(what + " is not supported", std::string(kTokenizeYourself));
}

}  // namespace tare
