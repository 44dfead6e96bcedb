// Reads rows of one of a model's own tensors from the pieces of GGUF tensors that hold them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "formats/quantized_tensor.h"
#include "layouts/gguf/pieces.h"

namespace tare {

struct StoredPiece {
  std::shared_ptr<const GgufPiece> form;
  std::shared_ptr<const File> file;
  std::string tensor;  // This is the GGUF tensor's name.
  const GgmlType* type;
  int64_t offset;
  float scale;  // This is the tensor scale, or 1.
};

// Several threads may read at once. Results lie on the host.
struct StoredRows {
  MatrixSpec matrix;
  std::vector<StoredPiece> pieces;
  bool is_readable = true;

  int64_t stored_bytes() const;
  // Whether one QuantizedTensor can hold the rows as they are stored.
  bool has_codes() const;
  void read_codes(Range rows, QuantizedTensor& codes) const;

  // This is the stored type if the values are read as they are, and F32 otherwise.
  DType float_type() const;
  void read_floats(Range rows, std::byte* out) const;
};

}  // namespace tare
