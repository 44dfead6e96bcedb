#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "model/layer.h"

namespace tare {

// A decoder's structure, with no weights. Module names are those that transformers gives.
struct Model {
  int64_t width = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;  // The longest sequence that it was made for.

  std::string prefix = "model";  // Of every module but the head. The names below are within it.
  std::string embedding = "embed_tokens";
  int64_t embedding_width = width;  // If it differs, the linears project_in and project_out convert.
  std::string position_embedding;   // Empty unless positions are learned.
  int64_t position_offset = 0;      // The row of the first position.
  std::string layers_module = "layers";
  std::vector<Layer> layers;
  Norm final_norm;
  std::string head_module = "lm_head";  // In full.
  bool tied = false;                    // The head is the embedding.
  bool tied_if_headless = false;        // So it is if the checkpoint stores none.
  bool headless = false;                // It is stored without a head, as an embedding model or a classifier is.
  bool classifies = false;
  // What engines put before the names of a base model, which is stored without it: "model.".
  std::string missing_prefix;
  double embedding_scale = 1;
  double logit_scale = 1;
  double logit_cap = 0;  // If not 0, logits go through cap x tanh(logit / cap).

  // A token's row holds this many values after its stream, which one branch leaves for a later one: keys that layers
  // share, for example. They are stored and spilled with the stream, so branches can still run one at a time.
  int64_t notes_width = 0;
  // Tensors outside the layers, of which each layer reads a part.
  std::function<void(const Scope& root, Inventory&)> declare_shared;

  // For multi-token prediction. They are numbered on from `layers`, and run only to speculate.
  std::vector<Layer> draft_layers;
  std::vector<std::string> towers;    // In full: the modules beside the decoder in a multimodal model.
  std::vector<std::string> adapters;  // See Inventory.
  // Parts of names that some checkpoints have, each with what engines expect in its place.
  std::vector<std::pair<std::string, std::string>> renames;

  bool split_stacks = false;  // See Inventory.

  bool has_experts() const;
  // Room for a token at any point from the embedding to the head.
  int64_t stream_width() const { return std::max(width + notes_width, embedding_width); }
  Scope layer_scope(size_t index) const;
  // A module's name within a whole model, which vLLM builds even for a base model.
  std::string prefixed(const std::string& module) const;
  MatrixSpec embedding_matrix() const;
  MatrixSpec own_head() const { return {head_module, vocabulary, embedding_width}; }
  MatrixSpec head() const { return tied ? embedding_matrix() : own_head(); }
  Inventory inventory() const;
  Inventory draft_inventory() const;
  // Makes the decoder that of a multimodal model, with the names that such models are published under.
  Model wrapped(std::vector<std::string> tower_modules) &&;

  // Gives each expert of a stack its own linears, where its activation allows that.
  void separate_experts();
  // No query then sees more than this many keys.
  void limit_attention(int64_t window);

  // The rows are at least as wide as the stream; any further columns become 0.
  void embed(Pass& pass, const Batch& batch, Matrix rows) const;
  // From the last layer's stream to what the head reads. The two may overlap.
  void finish(Pass& pass, ConstMatrix stream, Matrix states) const;
};

}  // namespace tare
