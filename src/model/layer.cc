#include "model/layer.h"

#include "model/operations.h"

namespace tare {

void Branch::declare(const Scope& layer, Inventory& inventory) const {
  norm.declare(layer, layer.width, inventory);
  block.declare({layer.prefix, layer.width, input == BranchInput::kOwn ? norm.absorber(layer) : nullptr}, inventory);
  output_norm.declare(layer, layer.width, inventory);
  sum_norm.declare(layer, layer.width, inventory);
  if (!sum_gain.empty()) inventory.parameters.push_back({layer.name(sum_gain), {1}});
}

void Branch::forward(const Scope& layer, Pass& pass, const Batch& batch, Matrix rows) const {
  const Matrix stream = rows.with_cols({0, layer.width});
  Pass::Scratch scratch(pass);
  const Matrix in = norm ? scratch.matrix(stream.rows, stream.cols) : stream;
  const Matrix out = scratch.matrix(stream.rows, stream.cols);
  if (norm) norm.apply(layer, layer.width, pass, stream, in);
  const Matrix side = rows.with_cols({layer.width, rows.cols - layer.width});
  if (input == BranchInput::kLent) copy_into(pass, in, side);
  block.forward(layer, pass, batch, input == BranchInput::kBorrowed ? side : in, out, side);
  output_norm.apply(layer, layer.width, pass, out);
  add_into(pass, out, stream);
  sum_norm.apply(layer, layer.width, pass, stream);
  if (!sum_gain.empty()) scale_rows(pass, stream, pass.weights().values(layer.name(sum_gain)));
}

}  // namespace tare
