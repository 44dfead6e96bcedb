#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "io/json.h"

namespace tare {

using MemberSink = std::function<void(std::string key, Json value)>;

// Parses strict JSON, and hands over each member of the outer object as soon as it is whole, so that a large object is
// never held. The result is what remains: an empty object, or a value of another type.
Json parse_json_members(std::string_view text, const std::string& file, const MemberSink& sink);

}  // namespace tare
