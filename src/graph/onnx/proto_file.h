// Reads and writes a ModelProto without holding its large tensors, whose bytes move between files and Tensors directly.
#pragma once

#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "base/file.h"
#include "graph/onnx/tensor.h"

namespace tare {

inline constexpr int64_t kMaxProtobufBytes = INT32_MAX;
// No file can have this name, so as a tensor's external `location` it stands for the model's own file.
inline constexpr std::string_view kOwnFile = "//";

// Each large tensor of a regular file comes back as external data in kOwnFile. Throws unless the model is whole.
onnx::ModelProto read_model_proto(const Path& path);

// `values` has the data that those tensors of the proto lack.
void write_model_proto(onnx::ModelProto& proto, std::unordered_map<onnx::TensorProto*, Tensor> values,
                       const Path& path);

// The offset and the length are in bytes.
void set_external_data(onnx::TensorProto& tensor, const std::string& location, int64_t offset, int64_t length);

}  // namespace tare
