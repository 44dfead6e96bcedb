// Reads a finished report's JSON, for the summaries and pages that are made from it.
#pragma once

#include <string>
#include <vector>

#include "io/field.h"
#include "tare/tare.h"

namespace tare {

// The result's strings are valid UTF-8, whatever bytes a path held.
Field read_back(const Report& report);
void add_keys(const JsonObject& keys, Report& report);

inline constexpr int64_t kMostItemsShown = 40;
// Writes any value for people to read, and cuts a long one short. Null and an empty list give an empty string.
std::string text_of(const Field& value);
// Gives text_of each item. The list may be missing.
std::vector<std::string> strings_of(const Field& list);

}  // namespace tare
