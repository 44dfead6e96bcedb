#include "kernels/device_matrix.h"

#include <cmath>

#include "base/error.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"

namespace tare {

void DeviceMatrix::append(FloatRows band) {
  if (filled_ == 0) {
    const DType dtype = compact_ && dtype_bits(band.dtype) == 16 ? band.dtype : compute_;
    floats_ = {dtype, memory_.resize(outputs_ * band.cols * dtype_bytes(dtype), current_device()).data(), outputs_,
               band.cols};
  }
  convert_into(band, floats_.dtype, memory_.bytes().data() + (filled_ * band.cols * dtype_bytes(floats_.dtype)));
  filled_ += band.rows;
}

void DeviceMatrix::append(const QuantizedTensor& band) {
  if (filled_ == 0) codes_.reshape(band.format, outputs_, band.cols, current_device());
  codes_.copy_rows(band, {0, band.rows}, filled_);
  filled_ += band.rows;
}

bool DeviceMatrix::finish() {
  expect(filled_ == outputs_);
  if (codes_.rows > 0 && !compact_) {
    floats_ = decoded(memory_);
    codes_ = {};
  }
  Buffer memory;
  return std::isfinite(amax(decoded(memory)));
}

FloatRows DeviceMatrix::decoded(Buffer& memory) const {
  return codes_.rows > 0 ? decode(codes_, 1, compute_, memory) : convert(floats_, compute_, memory);
}

void DeviceMatrix::multiply(FloatRows in, Matrix out) const {
  expect(in.dtype == compute_ && out.cols == outputs_ && in.rows == out.rows);
  Buffer memory;
  current_device()->kernels->multiply({{any_rows(in)}, {any_rows(decoded(memory)), true}, {out, 0}});
}

}  // namespace tare
