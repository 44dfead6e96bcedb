// Between OnnxModel and its file. Only this knows libonnx and protobuf.
#pragma once

#include "base/file.h"
#include "graph/graph.h"

namespace tare {

inline constexpr int64_t kNewestOpset = 25;  // That ONNX Runtime runs.

// Local functions are inlined. Without `with_external_data`, constants that lie in other files have no data.
OnnxModel read_onnx(const Path& path, bool with_external_data = true);

// Converts the operators whose form has changed. Inputs, outputs and names stay.
void change_opset(OnnxModel& model, int64_t opset);

// With the constants inside.
std::string serialize(const OnnxModel& model);

// Whether its constants go to a second file, which has this suffix after the model's name.
bool needs_data_file(const OnnxModel& model);
inline constexpr const char* kDataSuffix = ".data";
void write_onnx(const OnnxModel& model, const Path& path);

}  // namespace tare
