// A finished report's JSON, for what is made from it.
#pragma once

#include "io/field.h"
#include "tare/tare.h"

namespace tare {

// Its strings are valid UTF-8, whatever bytes a path held.
inline Field read_back(const Report& report) {
  return {parse_json(report.json, JsonSyntax::kStrict, "the report"), "the report"};
}

inline void add_keys(const JsonObject& keys, Report& report) {
  Json json = parse_json(report.json, JsonSyntax::kStrict, "the report");
  for (const auto& [key, value] : keys) json[key] = value;
  report.json = dump_json(json, 2);
}

}  // namespace tare
