#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/lists.h"  // IWYU pragma: export

namespace tare {

// These handle only ASCII, since they serve names and options.
std::string lower_case(std::string_view text);
std::string_view trim(std::string_view text);
std::vector<std::string_view> split(std::string_view text, char separator);

// Appends the item unless the list already has it, and returns whether it did.
bool add_once(std::vector<std::string>& items, const std::string& item);

// Gives "1 file" or "2 files".
std::string counted(int64_t count, std::string_view noun);
// Gives "a, b, c".
std::string comma_list(const std::vector<std::string>& items);
// Gives "a, b, c and 7 more".
std::string some_of(const std::vector<std::string>& items);

// Names that differ only in their first number become one, as in "layers.{0..3,7}.mlp". The order of first
// appearance is kept.
std::vector<std::string> compact_names(const std::vector<std::string>& names);

}  // namespace tare
