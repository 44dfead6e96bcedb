// Relates the rows of a model's own tensors to the pieces of GGUF tensors that hold them.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "gguf/gguf_model.h"

namespace tare {

// Sees each parameter as the matrix that GgufPiece speaks of. The key is the tensor's name.
std::unordered_map<std::string, MatrixSpec> parameter_matrices(const Inventory& inventory, const GgufModel& model);

// Whether the piece holds its rows' own values, along the same axis, so that blocks of codes can move as they are.
inline bool can_hold_codes(const GgufPiece& piece) { return !piece.transposed && !piece.to_stored; }

// Consecutive rows of a piece.
struct PieceRun {
  int64_t first;
  std::vector<int64_t> rows;  // These are the tensor's, counted from the first of those that were asked for.

  int64_t count() const { return std::ssize(rows); }
  bool is_in_order() const;
};

// Finds where the piece holds any of these rows of its tensor.
std::vector<PieceRun> runs_holding(const GgufPiece& piece, Range rows);

// Returns the type of a GGUF tensor of plain floats, or none.
std::optional<DType> float_type_of(const GgmlType& type);

// NVFP4's tensor scales have a tensor of their own, with one for each expert of a stack.
std::string scale_tensor_name(const std::string& weights);
// llama.cpp loads such a tensor for any architecture, but multiplies by it only in some.
bool applies_tensor_scale(const std::string& architecture, const GgufEntry& entry);

}  // namespace tare
