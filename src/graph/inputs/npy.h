// Reads NumPy's .npy files, and the arrays that it pickles. `file` names the source in errors.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/array.h"

namespace tare {

// Parses an array of numbers or booleans, in any byte order and either memory order.
Array parse_npy(std::string bytes, const std::string& file);

// Parses what numpy.savez and savez_compressed write. Unpacked, it may have `max_bytes`.
std::map<std::string, Array> parse_npz(std::string_view bytes, const std::string& file, int64_t max_bytes);

// Whether it is for parse_npy_dict.
bool npy_holds_objects(std::string_view bytes, const std::string& file);

// Parses what numpy.save writes for a dict of arrays. Its pickle is read as data: nothing in it is run.
std::map<std::string, Array> parse_npy_dict(std::string_view bytes, const std::string& file);

// Returns the arrays in the pickle that numpy.save writes for a dict. NumPy's scalars have no axes.
std::map<std::string, Array> unpickle_arrays(std::string_view pickle, const std::string& file);

inline constexpr size_t kMaxNumpyAxes = 64;  // NumPy's own limit.

// How NumPy lays an array's values out, in a .npy file and in a pickle alike.
struct NumpyLayout {
  std::string type;           // Byte order, kind and size, as in "<f4".
  Shape stored;               // The axes' lengths as they lie in memory, the slowest first.
  std::vector<int64_t> axes;  // The array's axis i is the stored axis axes[i].
};

NumpyLayout numpy_layout(std::string type, Shape shape, bool fortran_order);

// Checks the layout against the bytes, and converts them. `file` and `place` are named in errors.
Array to_array(const NumpyLayout& layout, std::string bytes, const std::string& file, const std::string& place);

}  // namespace tare
