// Reads and writes ONNX files. Only this module and proto_file.h include libonnx.
#pragma once

#include "base/file.h"
#include "graph/onnx/graph.h"

namespace tare {

inline constexpr const char* kUsualModelName = "model.quant.onnx";

bool is_onnx_name(std::string_view path);
// Returns the path itself if it names an ONNX file, the model in a folder that a job on a graph wrote, or else nothing.
std::optional<Path> onnx_file_at(const Path& path);

// Local functions are inlined. Without `with_data`, large constants and those that lie in other files have none.
OnnxModel read_onnx(const Path& path, bool with_data = true, std::shared_ptr<ConstantStore> store = nullptr);

// Throws if a file that the model was read from has been changed, replaced or removed since.
void require_unchanged(const OnnxModel& model);

// ONNX Runtime runs opsets 7 to 25. A model of another is converted to the nearest of those, by libonnx.
void make_runnable(OnnxModel& model);

// Returns a value of the type that ONNX's schema gives the attribute, or nothing if the operator has no such attribute.
std::optional<Attribute> blank_attribute(const OnnxModel& model, const Node& node, const std::string& name);

// Returns the ModelProto's bytes, with all constants inline.
std::string serialize(const OnnxModel& model);

// Whether its constants go to a second file, which has this suffix after the model's name.
bool needs_data_file(const OnnxModel& model);
inline constexpr const char* kDataSuffix = ".data";
void write_onnx(const OnnxModel& model, const Path& path);

// Whether the file begins as those of write_onnx() do.
bool is_written_by_tare(const Path& path);

}  // namespace tare
