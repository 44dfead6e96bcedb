#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/array.h"

namespace tare {

// The arrays in the pickle that follows the header when numpy.save is given a dict. NumPy's scalars have no axes.
std::map<std::string, Array> unpickle_arrays(std::string_view pickle, const std::string& file);

}  // namespace tare
