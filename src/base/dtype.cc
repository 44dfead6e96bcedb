#include "base/dtype.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <functional>
#include <numeric>

namespace tare {
namespace {

struct Row {
  std::string_view name;
  int bits;
};

// The rows are in the order of DType.
constexpr auto kRows = std::to_array<Row>({
    {"BOOL", 8},    {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6},     {"U8", 8},          {"I8", 8},
    {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"I16", 16},
    {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
    {"C64", 64},    {"F64", 64},    {"I64", 64},    {"U64", 64},
});
static_assert(kRows.size() == static_cast<size_t>(DType::kU64) + 1);

}  // namespace

std::string_view dtype_name(DType dtype) { return kRows.at(static_cast<size_t>(dtype)).name; }

int dtype_bits(DType dtype) { return kRows.at(static_cast<size_t>(dtype)).bits; }

std::optional<DType> find_dtype(std::string_view name) {
  for (size_t i = 0; i < kRows.size(); ++i) {
    if (kRows.at(i).name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace tare
