#include "graph/onnx/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/sizes.h"
#include "graph/onnx/constant_store.h"
#include "io/fingerprint.h"
#include "kernels/convert.h"

namespace tare {
namespace {

struct TypeRow {
  std::string_view name;
  int bits;
};

// The index is ONNX's number for the type.
constexpr auto kTypes = std::to_array<TypeRow>(
    {{"none", 0}, {"FP32", 32},  {"U8", 8},    {"S8", 8},    {"U16", 16},     {"S16", 16}, {"S32", 32},
     {"S64", 64}, {"string", 0}, {"bool", 8},  {"FP16", 16}, {"FP64", 64},    {"U32", 32}, {"U64", 64},
     {"C64", 64}, {"C128", 128}, {"BF16", 16}, {"E4M3", 8},  {"E4M3FNUZ", 8}, {"E5M2", 8}, {"E5M2FNUZ", 8},
     {"U4", 4},   {"S4", 4},     {"E2M1", 4},  {"E8M0", 8},  {"U2", 2},       {"S2", 2}});

constexpr auto kFromDType = std::to_array<std::pair<DType, ElementType>>({{DType::kF32, ElementType::kF32},
                                                                          {DType::kU8, ElementType::kU8},
                                                                          {DType::kI8, ElementType::kS8},
                                                                          {DType::kU16, ElementType::kU16},
                                                                          {DType::kI16, ElementType::kS16},
                                                                          {DType::kI32, ElementType::kS32},
                                                                          {DType::kI64, ElementType::kS64},
                                                                          {DType::kBool, ElementType::kBool},
                                                                          {DType::kF16, ElementType::kF16},
                                                                          {DType::kF64, ElementType::kF64},
                                                                          {DType::kU32, ElementType::kU32},
                                                                          {DType::kU64, ElementType::kU64}});

bool is_known(ElementType type) { return static_cast<size_t>(type) < kTypes.size(); }

template <class T>
Tensor converted(const Tensor& tensor) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  const Tensor out = Tensor::allocate(ElementType::kF32, tensor.shape);
  std::ranges::transform(tensor.values<T>(), out.values().begin(), [&](T own) {
    const auto value = static_cast<double>(own);
    return static_cast<float>(std::isfinite(value) ? std::clamp(value, -kLargest, kLargest) : value);
  });
  return out;
}

Tensor widened(const Tensor& tensor, DType dtype) {
  const Tensor out = Tensor::allocate(ElementType::kF32, tensor.shape);
  if (out.size() > 0) widen_into({dtype, tensor.data.get(), 1, out.size()}, {out.values().data(), 1, out.size()});
  return out;
}

}  // namespace

int element_bits(ElementType type) { return is_known(type) ? kTypes.at(static_cast<size_t>(type)).bits : 0; }

std::string element_name(ElementType type) {
  if (!is_known(type)) return fmt::format("type {}", static_cast<int>(type));
  return std::string(kTypes.at(static_cast<size_t>(type)).name);
}

Tensor Tensor::allocate(ElementType type, Shape shape) {
  Tensor tensor{.type = type, .shape = std::move(shape)};
  tensor.data.reset(new std::byte[tensor.bytes().size()], std::default_delete<std::byte[]>());
  return tensor;
}

Tensor Tensor::filled(ElementType type, Shape shape, int64_t value) {
  const Tensor tensor = allocate(type, std::move(shape));
  const size_t bytes = element_bits(type) / 8;
  for (size_t at = 0; at < tensor.bytes().size(); at += bytes) std::memcpy(tensor.data.get() + at, &value, bytes);
  return tensor;
}

Tensor Tensor::from(Array array) {
  const auto* row = std::ranges::find(kFromDType, array.dtype, &std::pair<DType, ElementType>::first);
  if (row == kFromDType.end()) return {};
  const auto owner = std::make_shared<std::string>(std::move(array.bytes));
  return {row->second, std::move(array.shape), {owner, reinterpret_cast<std::byte*>(owner->data())}};
}

std::span<std::byte> Tensor::bytes() const {
  return {data.get(), static_cast<size_t>(foreign ? 0 : divide_up(size() * element_bits(type), 8))};
}

Tensor Tensor::clone() const {
  Tensor copy = allocate(type, shape);
  std::ranges::copy(bytes(), copy.data.get());
  return copy;
}

Tensor as_f32(const Tensor& tensor) {
  switch (tensor.foreign ? ElementType::kNone : tensor.type) {
    case ElementType::kF32:
      return tensor;
    case ElementType::kF16:
      return widened(tensor, DType::kF16);
    case ElementType::kBf16:
      return widened(tensor, DType::kBf16);
    case ElementType::kF64:
      return converted<double>(tensor);
    case ElementType::kBool:
    case ElementType::kU8:
      return converted<uint8_t>(tensor);
    case ElementType::kS8:
      return converted<int8_t>(tensor);
    case ElementType::kU16:
      return converted<uint16_t>(tensor);
    case ElementType::kS16:
      return converted<int16_t>(tensor);
    case ElementType::kU32:
      return converted<uint32_t>(tensor);
    case ElementType::kS32:
      return converted<int32_t>(tensor);
    case ElementType::kU64:
      return converted<uint64_t>(tensor);
    case ElementType::kS64:
      return converted<int64_t>(tensor);
    default:
      return {};
  }
}

std::string fingerprint_of(const Tensor& tensor) {
  Fingerprint print;
  print.add(element_name(tensor.type) + format_shape(tensor.shape));
  print.add(tensor.bytes());
  ConstantStore::limit_paging(tensor);
  return print.hex();
}

Similarity::Similarity(const Tensor& reference_values, const Tensor& own_values) {
  const std::span<const float> first = reference_values.values();
  const std::span<const float> second = own_values.values();
  const bool alike = reference_values.shape == own_values.shape;
  for (size_t i = 0; i < first.size(); ++i) {
    if (!std::isfinite(first[i])) continue;
    const double wanted = first[i];
    const double got = alike && std::isfinite(second[i]) ? second[i] : 0;
    reference += wanted * wanted;
    own += got * got;
    error += (got - wanted) * (got - wanted);
    total += wanted;
    ++count;
  }
  if (alike) return;
  for (const double got : second) own += std::isfinite(got) ? got * got : 0;
  error += own;
}

Similarity& Similarity::operator+=(const Similarity& other) {
  reference += other.reference;
  own += other.own;
  error += other.error;
  total += other.total;
  count += other.count;
  return *this;
}

double Similarity::cosine() const {
  if (error == 0) return 1;
  if (reference == 0 || own == 0) return 0;
  return std::min((reference + own - error) / (2 * std::sqrt(reference) * std::sqrt(own)), 1.0);
}

}  // namespace tare
