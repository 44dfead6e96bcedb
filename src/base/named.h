// Looks up rows in a table by their `name`.
#pragma once

#include <string>
#include <string_view>

#include "base/strings.h"

namespace tare {

// Letter case is ignored. Returns null if no row has that name.
template <class Table>
const typename Table::value_type* find_named(const Table& table, std::string_view name) {
  const std::string wanted = lower_case(name);
  for (const auto& row : table) {
    if (lower_case(row.name) == wanted) return &row;
  }
  return nullptr;
}

template <class Table>
std::string names_of(const Table& table) {
  return comma_list(mapped<std::string>(table, [](const auto& row) { return row.name; }));
}

}  // namespace tare
