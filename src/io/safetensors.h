// One safetensors file: a little-endian u64 n, n bytes of JSON, then the tensors' data with no gap.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/file.h"

namespace tare {

inline constexpr const char* kSingleWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

struct StoredTensor {
  TensorInfo info;
  int64_t offset = 0;  // This is counted from the start of the file.
};

// Returns the tensors in the order of their data. The whole header is validated, against the file's size too.
std::vector<StoredTensor> read_header(const File& file);
std::vector<StoredTensor> parse_header(std::string_view json, int64_t file_size, const std::string& file);

// Gives each tensor its offset, widest elements first so that all are aligned, and returns what precedes the data.
std::string lay_out_header(std::vector<StoredTensor>& tensors);

}  // namespace tare
