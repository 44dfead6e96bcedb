// Opens a checkpoint in any layout that tare reads, and checks its tensors against its config.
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

struct Checkpoint {
  Path folder;  // A GGUF model may have its file here.
  Field config;
  std::vector<Declaration> declarations;  // tare follows the first. Empty for floats.
  Model model;
  Inventory inventory;
  DType float_type = DType::kBf16;
  std::unique_ptr<StoredWeights> weights;

  std::set<std::string> weight_files;  // Without their folder.
  int64_t stored_bytes = 0;            // 0 if only the config is known.
  int64_t reading_memory = 0;          // Bytes needed to decode or transpose its tensors.
  std::vector<std::string> warnings;   // They concern any checkpoint made from this one.

  std::string merged_adapter;  // This is the fingerprint of an adapter that the weights are read with, or is empty.

  const Layout& layout() const { return declarations.empty() ? plain_layout() : *declarations[0].layout; }
  const CacheScheme* cache() const { return declarations.empty() ? nullptr : declarations[0].cache; }
  Subject subject() const { return {model, inventory, *weights, float_type}; }
  // Throws if the model has no logits, as an embedding model or a classifier does not.
  void require_head(const std::string& consequence, const std::string& remedy) const;
};

void refuse_gguf_source(const Path& model);
Field read_config(const Path& folder);
// Reads the config and headers of a folder, or of a repository without downloading its weights.
ModelOutline outline_model(const ModelRequest& request);

// Complains unless a tied head and its embedding are floats with the same values.
void check_tie(const StoredWeights& weights, const TensorInfo& head, const TensorInfo& embedding,
               const Complain& complain);

// What to do with an architecture that tare does not know. An inferred one has a Model with no layers.
enum class Unknown : uint8_t {
  kRefuse,
  kInfer,
  kTolerate,  // Like kInfer, but a failure gives a warning and an empty inventory.
};

// It may replace the readers of float tensors, which have their declared names and forms by then.
using Amend = std::function<void(Checkpoint&, TensorSet&)>;

struct Opening {
  Unknown unknown = Unknown::kRefuse;
  bool as_floats = false;         // Quantized weights are only decoded, as the source of a new quantization.
  bool separate_experts = false;  // Splits stacked float experts into a tensor each.
  // Receives each fault in the tensors; by default the first one throws. If it returns, only `readable` linears may be
  // read, and the caller has to handle the settings that a declaration lists as unsupported.
  Complain complain;
  Amend amend;
};

// It opens a GGUF model only to be run, which is if unknown architectures are refused.
Checkpoint open_checkpoint(const Path& folder, const Opening& opening = {});
Checkpoint open_checkpoint(Field config, TensorSet tensors, const Opening& opening = {});
// Builds a checkpoint from a config alone. Its tensors have shapes but no data, and any towers are left out.
Checkpoint imagine_checkpoint(Field config, const Opening& opening = {});

}  // namespace tare
