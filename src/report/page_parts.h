// What the commands' pages share. Each part is made from a report's JSON, and cuts a long list short.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/field.h"
#include "report/html.h"

namespace tare {

// Any value, for people. Empty for null and for an empty list.
std::string text_of(const Field& value);
std::vector<std::string> strings_of(const Field& list);

// Labels and values. One whose value is empty is left out.
using Facts = std::vector<std::pair<std::string_view, Html>>;
Html headline(const Facts& figures);
Html fact_list(const Facts& facts);
Html verdict(const Field& passed);

// A row for each object of a list, and a column for each heading and key.
using Columns = std::vector<std::pair<std::string_view, std::string_view>>;
Html object_table(const std::vector<Field>& objects, const Columns& columns);

// Each list of names, under the reason why they got less than was asked.
Html fallback_section(const std::vector<std::pair<std::string, Field>>& lists);
Html size_section(const Field& report);
Html warning_section(const Field& report);
Html command_section(const Field& report);

}  // namespace tare
