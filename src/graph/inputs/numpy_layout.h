// How NumPy lays an array's values out, in a .npy file and in a pickle alike.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "base/array.h"

namespace tare {

inline constexpr size_t kMaxNumpyAxes = 64;  // NumPy's own limit.

struct NumpyLayout {
  std::string type;           // Byte order, kind and size, as in "<f4".
  Shape stored;               // The axes' lengths as they lie in memory, the slowest first.
  std::vector<int64_t> axes;  // The array's axis i is the stored axis axes[i].
};

NumpyLayout numpy_layout(std::string type, Shape shape, bool fortran_order);

// Checks the layout against the bytes, and converts them. `file` and `place` are named in errors.
Array to_array(const NumpyLayout& layout, std::string bytes, const std::string& file, const std::string& place);

}  // namespace tare
