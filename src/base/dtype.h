#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tare {

// The element types of safetensors.
enum class DType : uint8_t {
  kBool,
  kF4,
  kF6E2M3,
  kF6E3M2,
  kU8,
  kI8,
  kF8E5M2,
  kF8E4M3,
  kF8E8M0,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kI16,
  kU16,
  kF16,
  kBf16,
  kI32,
  kU32,
  kF32,
  kC64,
  kF64,
  kI64,
  kU64,
};

std::string_view dtype_name(DType dtype);
std::optional<DType> find_dtype(std::string_view name);
int dtype_bits(DType dtype);
inline int64_t dtype_bytes(DType dtype) { return dtype_bits(dtype) / 8; }

// The types that unquantized weights come in.
constexpr bool is_plain_float(DType dtype) {
  return dtype == DType::kBf16 || dtype == DType::kF16 || dtype == DType::kF32;
}

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
std::string format_shape(const Shape& shape);

struct TensorInfo {
  std::string name;
  DType dtype = DType::kF32;
  Shape shape;
  std::string file;  // This is empty until the tensor is stored.

  int64_t bytes() const { return element_count(shape) * dtype_bits(dtype) / 8; }
};

}  // namespace tare
