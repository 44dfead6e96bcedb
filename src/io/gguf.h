// One GGUF file: typed keys, a table of tensors, and then their data, all little-endian.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"
#include "io/json.h"

namespace tare {

// A type of ggml's tensors. Each `block` values of a row take `bytes`.
struct GgmlType {
  std::string_view name;
  uint32_t id;
  int64_t block;
  int64_t bytes;

  int64_t bytes_of(int64_t values) const { return values / block * bytes; }
};

// Returns null for an unknown name. The table also has the types that tare does not decode.
const GgmlType* find_ggml_type(std::string_view name);

struct GgufTensor {
  std::string name;
  const GgmlType* type = nullptr;
  Shape shape;         // The slowest axis comes first, as in safetensors. The file lists them the other way round.
  std::string file;    // This is empty until the tensor is stored.
  int64_t offset = 0;  // This is counted from the start of the file.

  int64_t bytes() const { return type->bytes_of(element_count(shape)); }
};

// `keys` is a flat object. A real is read as the shortest decimal that gives the same F32.
struct GgufHeader {
  Json keys = JsonObject();
  std::vector<GgufTensor> tensors;
};

// The whole header is validated, against the file's size too. docs/limits.md gives the limits.
GgufHeader read_gguf_header(const File& file);

inline constexpr int64_t kGgufAlignment = 32;

// Gives each tensor its offset, and returns what precedes the data. The keys get the types that llama.cpp asks for: a
// count is a U32, a real is an F32, and a list's integers are I32.
std::string lay_out_gguf(GgufHeader& header);

}  // namespace tare
