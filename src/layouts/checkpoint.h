#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "formats/weight_source.h"
#include "io/field.h"
#include "io/tensor_set.h"
#include "model/model.h"

namespace tare {

// A model in any layout that tare reads, with its tensors checked against its config.
struct Checkpoint {
  Path folder;
  Field config;
  Model model;
  Inventory inventory;
  std::unique_ptr<WeightSource> weights;

  std::set<std::string> weight_files;  // Their names.
  int64_t stored_bytes = 0;            // 0 if only the config is known.
  int64_t reading_memory = 0;          // What decoding or turning its tensors takes.
  bool decoded = false;                // It is quantized, in a layout that is read only as floats.
  std::vector<std::string> warnings;   // For whoever makes another checkpoint of it.
};

Field read_config(const Path& folder);

// What to do with an architecture that tare does not know. An inferred one has a Model with no layers.
enum class Unknown : uint8_t { kRefuse, kInfer };

Checkpoint open_checkpoint(const Path& folder, Unknown unknown = Unknown::kRefuse);
Checkpoint open_checkpoint(Field config, TensorSet tensors, Unknown unknown = Unknown::kRefuse);
// With the tensors that the config implies, which cannot be read. It says nothing of a multimodal model's towers.
Checkpoint imagine_checkpoint(Field config);

}  // namespace tare
