#include "layouts/plain.h"

#include "base/error.h"
#include "kernels/convert.h"

namespace tare {

void PlainSource::read_stored_rows(const std::string& name, bool transposed, Range rows, Buffer& buffer) const {
  const TensorInfo& tensor = *shards_.find(name);
  const int64_t element = dtype_bytes(tensor.dtype);
  const int64_t cols = transposed ? tensor.shape[tensor.shape.size() - 2] : tensor.shape.back();
  const int64_t first = rows.first * cols * element;
  const std::span<std::byte> out = buffer.resize(rows.count * cols * element);
  if (!transposed) {
    shards_.read(name, first, out);
    return;
  }
  expect(rows.count == tensor.shape.back() && rows.first % rows.count == 0);
  shards_.read(name, first, unturned_.resize(std::ssize(out)));
  transpose(unturned_.bytes().data(), cols, rows.count, element, out.data());
}

FloatRows PlainSource::read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const {
  const std::string name = matrix.weight_name();
  read_stored_rows(name, matrix.transposed, rows, buffer);
  return {shards_.find(name)->dtype, buffer.bytes().data(), rows.count, matrix.cols};
}

void PlainSource::read_codes(const MatrixSpec& /*matrix*/, Range /*rows*/, QuantizedTensor& /*codes*/) const {
  expect(false);
}

}  // namespace tare
