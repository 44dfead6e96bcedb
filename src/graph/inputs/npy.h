// NumPy's .npy files. `file` names the source in errors.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/array.h"

namespace tare {

// Parses an array of numbers or booleans, in any byte order and either memory order.
Array parse_npy(std::string bytes, const std::string& file);

// Parses what numpy.save writes for a dict of arrays. Its pickle is read as data: nothing in it is run.
std::map<std::string, Array> parse_npy_dict(std::string_view bytes, const std::string& file);

}  // namespace tare
