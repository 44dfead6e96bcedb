#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/file.h"
#include "hub/hub.h"
#include "io/field.h"
#include "io/tensor_set.h"
#include "layouts/layout.h"
#include "layouts/stored_weights.h"
#include "model/model.h"

namespace tare {

// A model in any layout that tare reads, with its tensors checked against its config.
struct Checkpoint {
  Path folder;
  Field config;
  std::vector<Declaration> declarations;  // The first is followed. Empty for floats.
  Model model;
  Inventory inventory;
  DType float_type = DType::kBf16;
  std::unique_ptr<StoredWeights> weights;

  std::set<std::string> weight_files;  // Their names.
  int64_t stored_bytes = 0;            // 0 if only the config is known.
  int64_t reading_memory = 0;          // What decoding or turning its tensors takes.
  std::vector<std::string> warnings;   // For whoever makes another checkpoint of it.

  const Layout& layout() const { return declarations.empty() ? plain_layout() : *declarations[0].layout; }
  const CacheScheme* cache() const { return declarations.empty() ? nullptr : declarations[0].cache; }
  Subject subject() const { return {model, inventory, *weights, float_type}; }
  // An Error for an embedding model or a classifier that has no logits.
  void require_head(const std::string& consequence, const std::string& remedy) const;
};

Field read_config(const Path& folder);
// Of a folder, or of a repository without downloading its weights.
ModelOutline outline_model(const ModelRequest& request);

// Complains unless the two are floats with the same values.
void check_tie(const StoredWeights& weights, const TensorInfo& head, const TensorInfo& embedding,
               const Complain& complain);

// What to do with an architecture that tare does not know. An inferred one has a Model with no layers.
enum class Unknown : uint8_t {
  kRefuse,
  kInfer,
  kTolerate,  // Infers it, and where that fails gives a warning and an empty inventory.
};

struct Opening {
  Unknown unknown = Unknown::kRefuse;
  bool as_floats = false;         // Quantized weights are only decoded, as the source of a new quantization.
  bool separate_experts = false;  // Also in a family that stacks them, if they are floats.
  // For faults in the tensors. If it returns, so that all are found, only what is `readable` may be read, and what a
  // declaration lists as unsupported is left to the caller.
  Complain complain;
};

Checkpoint open_checkpoint(const Path& folder, const Opening& opening = {});
Checkpoint open_checkpoint(Field config, TensorSet tensors, const Opening& opening = {});
// With the tensors that the config implies, which cannot be read. It says nothing of a multimodal model's towers.
Checkpoint imagine_checkpoint(Field config, const Opening& opening = {});

}  // namespace tare
