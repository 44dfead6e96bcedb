// Finds a model's GGUF files, of which llama.cpp's splits have several, and reads their headers as one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"
#include "io/gguf.h"

namespace tare {

// Whether the path is a GGUF file, or a folder whose only weights are in such files.
bool is_gguf(const Path& model);

struct GgufFiles {
  std::vector<Path> paths;
  Field keys;  // These are the first file's.
  std::vector<GgufTensor> tensors;

  const GgufTensor* find(std::string_view name) const;
};

// `model` is any one file of a split, or a folder that holds one model. Throws an Error if a file of it is missing.
GgufFiles read_gguf(const Path& model);

// Whether it is the name of a whole GGUF model, or of the first file of a split.
bool is_first_gguf_file(const std::string& name);

// Returns the name that llama.cpp looks for. `index` counts from 0.
std::string gguf_file_name(std::string_view stem, int64_t index, int64_t count);

}  // namespace tare
