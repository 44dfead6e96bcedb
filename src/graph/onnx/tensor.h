// The values that flow through an ONNX graph.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/array.h"

namespace tare {

// The numbers are those of ONNX's TensorProto.DataType. A tensor may have one that is not named here.
enum class ElementType : int32_t {
  kNone = 0,
  kF32 = 1,
  kU8 = 2,
  kS8 = 3,
  kU16 = 4,
  kS16 = 5,
  kS32 = 6,
  kS64 = 7,
  kString = 8,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBf16 = 16,
};

int element_bits(ElementType type);          // Strings and unknown types have 0.
std::string element_name(ElementType type);  // The names are Pulsar2's: FP32, U8, S16.

// Whether the type is one for indices and counts. Narrower integers hold images and quantized values.
inline bool is_wide_integer(ElementType type) {
  return type == ElementType::kS32 || type == ElementType::kS64 || type == ElementType::kU32 ||
         type == ElementType::kU64;
}

// A value of a graph. Copies share their data, which is not written once it is shared.
struct Tensor {
  ElementType type = ElementType::kNone;  // The type is kNone for an omitted optional input.
  Shape shape;
  std::shared_ptr<std::byte> data;
  std::shared_ptr<void> foreign;  // This replaces `data` for what only ONNX Runtime can read, such as strings.
  bool sequence = false;          // A sequence of tensors of that type is always foreign.

  static Tensor allocate(ElementType type, Shape shape);
  static Tensor from(Array array);  // The type is kNone if ONNX lacks the array's.
  template <class T>
  static Tensor of(ElementType type, Shape shape, const std::vector<T>& values) {
    Tensor tensor = allocate(type, std::move(shape));
    if (!values.empty()) std::memcpy(tensor.data.get(), values.data(), tensor.bytes().size());
    return tensor;
  }
  static Tensor filled(ElementType type, Shape shape, int64_t value);  // The type may be any integer.
  static Tensor floats(Shape shape, const std::vector<float>& values) {
    return of(ElementType::kF32, std::move(shape), values);
  }
  static Tensor list(const std::vector<int64_t>& values) { return of(ElementType::kS64, {std::ssize(values)}, values); }

  int64_t size() const { return element_count(shape); }
  int64_t rank() const { return std::ssize(shape); }
  bool is_f32() const { return type == ElementType::kF32 && !foreign; }
  std::span<std::byte> bytes() const;
  template <class T = float>
  std::span<T> values() const {
    return {reinterpret_cast<T*>(data.get()), bytes().size() / sizeof(T)};
  }
  Tensor clone() const;
};

// Converts to F32, clamping so that a finite value stays finite. The type is kNone if the tensor holds no plain
// numbers.
Tensor as_f32(const Tensor& tensor);

// It is the same for tensors of the same type, shape and values.
std::string fingerprint_of(const Tensor& tensor);

// Sums that compare a tensor with a reference, over the places where the reference is finite.
struct Similarity {
  double reference = 0;  // These three are sums of squares.
  double own = 0;
  double error = 0;
  double total = 0;  // This is the plain sum of the reference.
  int64_t count = 0;

  Similarity() = default;
  // A tensor of another shape than the reference has a cosine of 0.
  Similarity(const Tensor& reference_values, const Tensor& own_values);

  Similarity& operator+=(const Similarity& other);
  double cosine() const;
  double mean_squared_error() const { return count > 0 ? error / static_cast<double>(count) : 0; }
};

}  // namespace tare
