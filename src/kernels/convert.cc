#include "kernels/convert.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/device_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cc"
#include <hwy/foreach_target.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tare::HWY_NAMESPACE {

void convert_row(DType from_type, const std::byte* from, int64_t count, DType to_type, std::byte* to) {
  with_typed(from_type, from, [&](const auto* in) HWY_ATTR {
    with_typed(to_type, to, [&](auto* out) HWY_ATTR {
      for_each_slot(count, [&](auto slot) HWY_ATTR { slot.store(slot.load(in), out); });
    });
  });
}

// As integers, magnitudes keep their order, with infinity and NaN on top.
int32_t amax_bits(DType dtype, const std::byte* values, int64_t count) {
  float top = 0;
  with_typed(dtype, values, [&]<class T>(const T* typed) HWY_ATTR {
    using Bits = hwy::MakeSigned<T>;
    const hn::ScalableTag<Bits> tag;
    const auto* bits = reinterpret_cast<const Bits*>(typed);
    const auto magnitude = hn::Set(tag, hwy::LimitsMax<Bits>());
    const auto step = static_cast<int64_t>(hn::Lanes(tag));
    auto largest = hn::Zero(tag);
    int64_t i = 0;
    for (; i + step <= count; i += step) largest = hn::Max(largest, hn::And(hn::LoadU(tag, bits + i), magnitude));
    largest = hn::Max(largest, hn::And(hn::LoadN(tag, bits + i, count - i), magnitude));
    top = hwy::ConvertScalarTo<float>(hwy::BitCastScalar<T>(hn::ReduceMax(tag, largest)));
  });
  return std::bit_cast<int32_t>(top);
}

}  // namespace tare::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tare {

HWY_EXPORT(convert_row);
HWY_EXPORT(amax_bits);

namespace {

using Target = AnyRowsOf<std::byte>;

AnyRows as_source(const Target& rows) { return {rows.dtype, rows.data, rows.rows, rows.cols, rows.stride}; }

Target rows_in(Buffer& buffer, DType dtype, const AnyRows& shape, const Device* device) {
  return {dtype, buffer.resize(shape.rows * shape.cols * dtype_bytes(dtype), device).data(), shape.rows, shape.cols};
}

// Values cross between the host and a device as they are and without gaps, and are converted where they arrive.
void convert_rows(const AnyRows& in, const Target& out) {
  expect(in.rows == out.rows && in.cols == out.cols);
  if (in.rows == 0 || in.cols == 0) return;
  const Device* from = device_of(in.data);
  const Device* to = device_of(out.data);
  if (from == to && to != nullptr) return to->kernels->convert(in, out);
  if (from == to) {
    return parallel_rows(in, [&](int64_t row) {
      HWY_DYNAMIC_DISPATCH(convert_row)(in.dtype, in.row(row), in.cols, out.dtype, out.row(row));
    });
  }
  if (!in.has_gaps() && !out.has_gaps() && in.dtype == out.dtype)
    return copy_bytes({in.data, in.row(in.rows - 1) + (in.cols * dtype_bytes(in.dtype))}, out.data);
  Buffer memory;
  const Target between = rows_in(memory, in.dtype, in, in.has_gaps() ? from : to);
  convert_rows(in, between);
  convert_rows(as_source(between), out);
}

void convert_into(const AnyRows& in, Matrix out) {
  convert_rows(in, {DType::kF32, reinterpret_cast<std::byte*>(out.data), out.rows, out.cols, out.stride});
}

FloatRows convert_any(const AnyRows& in, DType dtype, const Device* device, Buffer& buffer) {
  if (in.dtype == dtype && !in.has_gaps() && device == device_of(in.data)) return {dtype, in.data, in.rows, in.cols};
  const Target out = rows_in(buffer, dtype, in, device);
  convert_rows(in, out);
  return {dtype, out.data, in.rows, in.cols};
}

ConstMatrix moved_to(const Device* device, ConstMatrix in, Buffer& buffer) {
  if (device == device_of(in.data)) return in;
  const Matrix out = buffer.matrix(in.rows, in.cols, device);
  copy_into(in, out);
  return out;
}

float amax_any(const AnyRows& in) {
  if (const DeviceKernels* device = kernels_for(in.data)) return device->amax(in);
  std::vector<int32_t> tops(in.rows + 1);
  parallel_rows(in, [&](int64_t row) { tops[row] = HWY_DYNAMIC_DISPATCH(amax_bits)(in.dtype, in.row(row), in.cols); });
  return std::bit_cast<float>(std::ranges::max(tops));
}

template <class T>
void transpose_as(const std::byte* in_bytes, int64_t rows, int64_t cols, std::byte* out_bytes, int64_t out_stride) {
  constexpr int64_t kTile = 16;
  const auto* in = reinterpret_cast<const T*>(in_bytes);
  auto* out = reinterpret_cast<T*>(out_bytes);
  parallel_for(cols, 4 * kTile, [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < rows; first += kTile) {
      const int64_t last = std::min(rows, first + kTile);
      for (int64_t col = begin; col < end; ++col) {
        for (int64_t row = first; row < last; ++row) out[(col * out_stride) + row] = in[(row * cols) + col];
      }
    }
  });
}

}  // namespace

FloatRows convert(FloatRows in, DType dtype, Buffer& buffer) {
  return convert_any(any_rows(in), dtype, device_of(in.data), buffer);
}

FloatRows convert(ConstMatrix in, DType dtype, Buffer& buffer) {
  return convert_any(any_rows(in), dtype, device_of(in.data), buffer);
}

FloatRows to_device(FloatRows in, Buffer& buffer) {
  return convert_any(any_rows(in), in.dtype, current_device(), buffer);
}
ConstMatrix to_device(ConstMatrix in, Buffer& buffer) { return moved_to(current_device(), in, buffer); }
ConstMatrix to_host(ConstMatrix in, Buffer& buffer) { return moved_to(nullptr, in, buffer); }

void convert_into(FloatRows in, DType dtype, std::byte* out) {
  convert_rows(any_rows(in), {dtype, out, in.rows, in.cols});
}
void widen_into(FloatRows in, Matrix out) { convert_into(any_rows(in), out); }
void copy_into(ConstMatrix in, Matrix out) { convert_into(any_rows(in), out); }

void fill_from_host(Matrix rows, const std::function<void(Matrix)>& fill) {
  if (device_of(rows.data) == nullptr) return fill(rows);
  Buffer memory;
  const Matrix own = memory.matrix(rows.rows, rows.cols);
  fill(own);
  copy_into(own, rows);
}

Matrix widen_in_place(FloatRows in, Buffer& buffer) {
  const Matrix out = buffer.matrix(in.rows, in.cols);
  expect(in.data == buffer.bytes().data());
  if (in.dtype == DType::kF32 || in.size() == 0) return out;
  // The later half of the rows that are left never lands on a row that is still to be read.
  for (int64_t left = in.rows; left > 1; left -= left / 2) {
    const Range half{left - (left / 2), left / 2};
    widen_into(in.with_rows(half), out.with_rows(half));
  }
  const std::vector<std::byte> first_row(in.data, in.at(in.cols));
  widen_into({in.dtype, first_row.data(), 1, in.cols}, out.with_rows({0, 1}));
  return out;
}

void round_to(DType dtype, std::span<float> values) {
  if (dtype == DType::kF32) return;
  const Matrix row{values.data(), 1, std::ssize(values)};
  Buffer narrow;
  widen_into(convert(row, dtype, narrow), row);
}

float amax(FloatRows values) { return amax_any(any_rows(values)); }
float amax(ConstMatrix values) { return amax_any(any_rows(values)); }

void transpose(const std::byte* in, int64_t rows, int64_t cols, int64_t element_bytes, std::byte* out,
               int64_t out_stride) {
  if (out_stride == 0) out_stride = rows;
  if (element_bytes == 1) {
    transpose_as<uint8_t>(in, rows, cols, out, out_stride);
  } else if (element_bytes == 2) {
    transpose_as<uint16_t>(in, rows, cols, out, out_stride);
  } else {
    expect(element_bytes == 4);
    transpose_as<uint32_t>(in, rows, cols, out, out_stride);
  }
}

}  // namespace tare
#endif
