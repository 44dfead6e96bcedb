// The files of a planned GGUF output: their headers, and the place of each piece of the model in them.
#pragma once

#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gguf/gguf_model.h"
#include "io/shard_writer.h"
#include "layouts/checkpoint.h"

namespace tare {

inline constexpr const char* kModelfile = "Modelfile";

// A ShardWriter sees each piece as a tensor, called a slot here, since ranks and resumed runs may divide the pieces of
// one GGUF tensor among them. The first slot of each of the source's tensors has that tensor's name.
struct GgufOutput {
  // There is one file if `shard_bytes` is 0.
  GgufOutput(const Plan& plan, const Checkpoint& source, int64_t shard_bytes);
  GgufOutput(const GgufOutput&) = delete;
  GgufOutput& operator=(const GgufOutput&) = delete;

  struct Place {
    const GgufPiece* piece;
    const GgmlType* type;
    std::string slot;
    std::string scale_slot;  // This is empty unless the type has a tensor scale.
  };

  GgufModel model;
  std::unordered_map<std::string, MatrixSpec> matrices;  // See parameter_matrices().
  std::vector<GgufTensor> tensors;
  std::vector<Shard> shards;
  std::unordered_map<std::string, std::vector<Place>> places;  // The key is the source's tensor.
  std::vector<std::pair<std::string, std::string>> constants;  // These are slots with their bytes, such as padding.
  std::string modelfile;
  std::vector<std::string> warnings;
};

}  // namespace tare
