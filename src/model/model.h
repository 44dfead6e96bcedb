#pragma once

#include <cstdint>
#include <string>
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
  bool tied = false;  // The head is the embedding.

  // Those that have this family in their code; whether they take a given layout is the layout's matter.
  std::vector<std::string> engines{"TensorRT-LLM", "vLLM", "SGLang"};

  Scope layer_scope(size_t index) const;
  MatrixSpec embedding_matrix() const;
  MatrixSpec own_head() const { return {"lm_head", vocabulary, embedding_width}; }
  MatrixSpec head() const { return tied ? embedding_matrix() : own_head(); }
  Inventory inventory() const;

  void embed(Pass& pass, const Batch& batch, Matrix stream) const;
  // From the last layer's stream to what the head reads. The two may overlap.
  void finish(Pass& pass, ConstMatrix stream, Matrix states) const;
};

}  // namespace tare
