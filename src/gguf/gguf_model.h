// A model as llama.cpp holds it: an architecture's name, its keys, and what each of its tensors is made of. One such
// description serves both the writer and the reader.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "io/gguf_files.h"
#include "model/model.h"

namespace tare {

// Some rows of one of the model's own tensors. A linear or a table is seen as its MatrixSpec says. Any other tensor has
// a row for each index of its first axis, so a vector is one column.
struct GgufPiece {
  using IndexMap = std::function<int64_t(int64_t)>;
  using ValueMap = std::function<float(float)>;

  std::string tensor;
  int64_t rows = 0;
  IndexMap row_of;  // It gives the tensor's row for each of the piece's. If it is empty, they are the same.
  // This does likewise for the columns. They move in aligned runs, so codes can follow if their blocks divide a run.
  IndexMap column_of;
  int64_t column_run = 1;
  // With either of these the piece is made of floats, so its tensor is not rounded.
  bool transposed = false;
  ValueMap to_stored;
  ValueMap from_stored;
  // If not 0, the tensor is neither a linear nor a table, and is seen as rows of this many values.
  int64_t cols = 0;
  // This multiplies the stored values, after any map. Codes stay as they are, and their scales take it.
  float factor = 1;
};

struct GgufEntry {
  std::string name;
  Shape shape;                    // The slowest axis comes first.
  bool is_matrix = false;         // llama.cpp takes it in any type. Every other tensor is F32.
  std::vector<GgufPiece> pieces;  // Their values follow each other.
  // These are the values of a tensor without pieces, which follows from the config. There are none for a stored tensor
  // that the model does not use.
  std::vector<float> constant;
};

// The pieces hold each row of each of the model's parameters at least once.
struct GgufModel {
  std::string architecture;
  Json keys;  // These are the ones that start with the architecture's name.
  std::vector<GgufEntry> entries;
};

// Says why llama.cpp cannot run this model as its source defines it, or returns "". It completes "llama.cpp does not
// load it, because".
std::string gguf_objection(const Field& config, const Model& model);

// Says where llama.cpp still departs from a model that has no such objection.
std::vector<std::string> gguf_warnings(const Field& config, const Model& model);

// Describes a model that has no such objection. Where files of an architecture have several forms, it follows that of
// `stored`, unless that is null.
GgufModel describe_as_gguf(const Field& config, const Model& model, const GgufFiles* stored = nullptr);

// Names the first setting, such as "attention window in layer 3", in which the files' model differs from this one, or
// returns "". A setting that llama.cpp has otherwise for every file of the architecture does not count.
std::string gguf_difference(const GgufFiles& files, const Model& source);

// Returns the config.json of the model that llama.cpp would build from the files. Throws an Error for an architecture
// that tare does not run.
Field config_from_gguf(const GgufFiles& files);

}  // namespace tare
