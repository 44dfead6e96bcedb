// Reads the build configs of Pulsar2, Axera's NPU compiler, which `tare build` takes.
#pragma once

#include "base/error.h"
#include "graph/onnx/graph.h"
#include "io/field.h"

namespace tare {

inline constexpr const char* kEveryTensor = "DEFAULT";

struct FieldNotes {
  std::vector<std::string> hardware;  // These fields were given, and have no effect off the NPU.
  std::vector<std::pair<std::string, std::string>> replaced;  // Each pair is a field, and what tare does in its place.
};

// Returns the config in a canonical form: enums in their own case, a lone item as a list, and no nulls. An unknown
// field or a wrong type is an Error. Each of `settings` is FIELD=VALUE, as a dotted flag gives it.
Json normalize_config(const Field& config, const std::vector<std::string>& settings);

FieldNotes notes_on(const Json& normalized);

// A Pulsar2 build config, with its fields checked and in one spelling.
struct BuildConfig {
  Field root;
  FieldNotes notes;

  Field quant(std::string_view key) const { return root["quant"][key]; }
  Field compiler(std::string_view key) const { return root["compiler"][key]; }
  // Resolves a path from the working folder, as Pulsar2 does, or else from the config's folder.
  Path locate(const Field& path) const;
  // Returns `work_dir`, or else `output_dir`. It need not exist.
  Path work_folder() const;
  void note(const std::string& field, const std::string& instead);
};

// `text` is what read_pasted_text returns.
bool looks_like_build_config(const std::string& text);
// Reads a config in any of its syntaxes, and applies the command line's `settings`. `path` may be empty, for the
// settings alone.
BuildConfig read_build_config(const Path& path, const std::vector<std::string>& settings);

// A missing list is empty.
std::vector<Field> items_of(const Field& list);
std::vector<float> floats_of(const Field& list);
std::vector<int64_t> integers_of(const Field& list);
// Returns kNone if the field is missing or asks for the default.
ElementType type_named(const Field& field);

// Returns for each port the entry with its `tensor_name`, or else the DEFAULT entry, or else an absent field. An entry
// that names no port is an Error.
std::vector<Field> entries_for(const Field& list, const std::vector<Port>& ports);

[[noreturn]] void refuse_name(const Field& field, const std::string& name, std::string_view kind,
                              const std::vector<std::string>& names);

// Changes the float model as the config's input_shapes, const_processors, op_processors and quant_op_processors say.
void apply_patches(OnnxModel& model, BuildConfig& config);

}  // namespace tare
