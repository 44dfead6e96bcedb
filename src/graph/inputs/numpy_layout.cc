// Converts an array's bytes from NumPy's layout to row-major order.
#include "graph/inputs/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>

#include "base/error.h"

namespace tare {
namespace {

constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::kBool},
    {"i1", DType::kI8},
    {"i2", DType::kI16},
    {"i4", DType::kI32},
    {"i8", DType::kI64},
    {"u1", DType::kU8},
    {"u2", DType::kU16},
    {"u4", DType::kU32},
    {"u8", DType::kU64},
    {"f2", DType::kF16},
    {"f4", DType::kF32},
    {"f8", DType::kF64},
});

std::string_view without_byte_order(std::string_view type) {
  return type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0);
}

std::string_view describe_values(std::string_view type) {
  const std::string_view kind = without_byte_order(type).substr(0, 1);
  if (kind == "U" || kind == "S") return "strings";
  if (kind == "V") return "structured or raw values";
  if (kind == "O") return "Python objects";
  if (kind == "c") return "complex numbers";
  if (kind == "M" || kind == "m") return "dates or durations";
  return "values of an unsupported type";
}

// An axis of length 0 does not excuse the others, so no partial product can overflow later.
std::optional<int64_t> byte_count(const Shape& shape, int64_t value_bytes) {
  int64_t bytes = value_bytes;
  for (const int64_t length : shape) {
    if (length < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(length, 1), &bytes)) return std::nullopt;
  }
  return value_bytes * element_count(shape);
}

std::vector<int64_t> axes_in_order(size_t count) {
  std::vector<int64_t> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

std::string to_row_major(const NumpyLayout& layout, std::string_view bytes, int64_t value_bytes) {
  Shape strides(layout.stored.size(), value_bytes);
  for (int64_t axis = std::ssize(strides) - 1; axis > 0; --axis)
    strides[axis - 1] = strides[axis] * layout.stored[axis];

  std::string ordered(bytes.size(), '\0');
  Shape index(strides.size());
  int64_t from = 0;
  for (size_t to = 0; to < ordered.size(); to += value_bytes) {
    std::memcpy(&ordered[to], &bytes[from], value_bytes);
    for (int64_t i = std::ssize(index) - 1; i >= 0; --i) {
      const int64_t axis = layout.axes[i];
      from += strides[axis];
      if (++index[i] < layout.stored[axis]) break;
      from -= strides[axis] * index[i];
      index[i] = 0;
    }
  }
  return ordered;
}

}  // namespace

NumpyLayout numpy_layout(std::string type, Shape shape, bool fortran_order) {
  std::vector<int64_t> axes = axes_in_order(shape.size());
  if (fortran_order) {
    std::ranges::reverse(shape);
    std::ranges::reverse(axes);
  }
  return {.type = std::move(type), .stored = std::move(shape), .axes = std::move(axes)};
}

Array to_array(const NumpyLayout& layout, std::string bytes, const std::string& file, const std::string& place) {
  const auto error = [&](const std::string& cause, const char* remedy = "save it again with numpy.save") {
    return Error({.file = file, .place = place, .cause = cause, .remedy = remedy});
  };
  const auto* known =
      std::ranges::find(kTypes, without_byte_order(layout.type), &std::pair<std::string_view, DType>::first);
  if (known == kTypes.end()) {
    throw error(fmt::format("it holds {} (dtype '{}')", describe_values(layout.type), printable(layout.type, 40)),
                "save booleans, integers, or floats of 16, 32 or 64 bits");
  }
  if (!std::ranges::is_permutation(layout.axes, axes_in_order(layout.stored.size()))) {
    throw error(fmt::format("{} is not an order of its {} axes", format_shape(layout.axes), layout.stored.size()));
  }
  Shape shape;
  for (const int64_t axis : layout.axes) shape.push_back(layout.stored[axis]);

  const DType dtype = known->second;
  const int64_t value_bytes = dtype_bytes(dtype);
  const std::optional<int64_t> needed = byte_count(shape, value_bytes);
  if (!needed) throw error(fmt::format("its shape {} is impossible", format_shape(shape)));
  if (*needed != std::ssize(bytes)) {
    const bool cut = std::ssize(bytes) < *needed;
    throw error(fmt::format("it is {}: {} {} takes {} bytes, and it has {}", cut ? "truncated" : "too long",
                            dtype_name(dtype), format_shape(shape), *needed, bytes.size()),
                cut ? "copy or save it again" : "save it again, with one array to a file");
  }

  if (layout.type.starts_with('>')) {
    for (auto value = bytes.begin(); value != bytes.end(); value += value_bytes)
      std::reverse(value, value + value_bytes);
  }
  if (dtype == DType::kBool) {
    for (char& value : bytes) value = value == 0 ? 0 : 1;  // NumPy takes any other byte for true.
  }
  if (!std::ranges::is_sorted(layout.axes)) bytes = to_row_major(layout, bytes, value_bytes);
  return {.dtype = dtype, .shape = std::move(shape), .bytes = std::move(bytes)};
}

}  // namespace tare
