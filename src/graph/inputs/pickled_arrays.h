#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/array.h"

namespace tare {

// Returns the arrays in the pickle that numpy.save writes for a dict. NumPy's scalars have no axes.
std::map<std::string, Array> unpickle_arrays(std::string_view pickle, const std::string& file);

}  // namespace tare
