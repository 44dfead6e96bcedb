#include "layouts/plain.h"

#include "base/error.h"
#include "kernels/convert.h"

namespace tare {

int64_t PlainSource::stored_bytes() const {
  int64_t bytes = 0;
  for (const TensorInfo& tensor : shards_.tensors()) bytes += tensor.bytes();
  return bytes;
}

void PlainSource::read_stored_rows(const std::string& name, bool transposed, Range rows, Buffer& buffer) const {
  const TensorInfo& tensor = *shards_.find(name);
  const int64_t element = dtype_bytes(tensor.dtype);
  const int64_t cols = tensor.shape[transposed ? 0 : 1];
  const std::span<std::byte> out = buffer.resize(rows.count * cols * element);
  if (!transposed) {
    shards_.read(name, rows.first * cols * element, out);
    return;
  }
  expect(rows == Range{0, tensor.shape[1]});
  Buffer stored;
  shards_.read(name, 0, stored.resize(tensor.bytes()));
  transpose(stored.bytes().data(), cols, rows.count, element, out.data());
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
