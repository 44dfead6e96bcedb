// A decoder's structure, with no weights. Module names are those that transformers gives.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "model/layer.h"

namespace tare {

struct Model {
  int64_t width = 0;
  int64_t vocabulary = 0;
  int64_t context = 0;  // This is the longest sequence that the model was made for.

  std::string prefix = "model";  // Every module but the head lies under this, and the names below are relative to it.
  std::string embedding = "embed_tokens";
  int64_t embedding_width = width;  // If it differs, the linears project_in and project_out convert.
  std::string position_embedding;   // This is empty unless positions are learned.
  int64_t position_offset = 0;      // The first position has this row of the embedding.
  std::string layers_module = "layers";
  std::vector<Layer> layers;
  Norm final_norm;
  std::string head_module = "lm_head";  // This name is not under the prefix.
  bool tied = false;                    // The head is the embedding.
  bool tied_if_headless = false;        // The head is the embedding if the checkpoint stores no head.
  bool headless = false;                // It is stored without a head, as an embedding model or a classifier is.
  bool classifies = false;
  // Engines put this ("model.") before the names of a base model, which is stored without it.
  std::string missing_prefix;
  double embedding_scale = 1;
  double embedded_scale = 1;  // This multiplies an EmbeddedSample's rows in its place.
  double logit_scale = 1;
  double logit_cap = 0;  // If not 0, logits go through cap x tanh(logit / cap).

  // A token's row holds this many side channels after its residual stream. One branch leaves values there for a later
  // one, such as keys that layers share. They are stored and spilled with the stream, so branches can still run one at
  // a time.
  int64_t side_width = 0;
  // This declares any tensors outside the layers of which each layer reads a part.
  std::function<void(const Scope& root, Inventory&)> declare_shared;

  // These layers do multi-token prediction. They are numbered on from `layers`, and run only to speculate.
  std::vector<Layer> draft_layers;
  std::vector<std::string> towers;    // These are the full names of the modules beside a multimodal model's decoder.
  bool is_in_any_wrapper = false;     // Its wrapper has no family, so the stored names give the prefix and the towers.
  std::vector<std::string> adapters;  // See Inventory.
  // Each pair is a part of a name that some checkpoints have, and what engines expect in its place.
  std::vector<std::pair<std::string, std::string>> renames;

  bool split_stacks = false;  // See Inventory.

  bool has_experts() const;
  int64_t deep_layers() const;  // See DeepInputs.
  // Returns the most values that a token has at any point from the embedding to the head.
  int64_t stream_width() const { return std::max(width + side_width, embedding_width); }
  Scope layer_scope(size_t index) const;
  // Returns a module's name within a whole model, which vLLM builds even for a base model.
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
  // Limits every attention to a sliding window of at most this many keys.
  void limit_attention(int64_t window);

  // Looks up the embeddings. The rows are at least as wide as the stream, and any further columns become 0.
  void embed(Pass& pass, const Batch& batch, Matrix rows) const;
  // Makes what the head reads from the last layer's stream. The two matrices may overlap.
  void finish(Pass& pass, ConstMatrix stream, Matrix states) const;
};

}  // namespace tare
