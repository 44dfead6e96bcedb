// The fields of a Pulsar2 build config, and what becomes of each.
#pragma once

#include <string>
#include <vector>

#include "io/field.h"

namespace tare {

struct FieldNotes {
  std::vector<std::string> hardware;  // These fields were given, and have no effect off the NPU.
  std::vector<std::pair<std::string, std::string>> replaced;  // Each pair is a field, and what tare does in its place.
};

// Returns the config in a canonical form: enums in their own case, a lone item as a list, and no nulls. An unknown
// field or a wrong type is an Error. Each of `settings` is FIELD=VALUE, as a dotted flag gives it.
Json normalize_config(const Field& config, const std::vector<std::string>& settings);

FieldNotes notes_on(const Json& normalized);

}  // namespace tare
