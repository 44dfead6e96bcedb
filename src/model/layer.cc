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
  const Matrix side = rows.with_cols({layer.width, rows.cols - layer.width});
  const Matrix given = input == BranchInput::kBorrowed ? side : stream;
  const Matrix in = norm || input_scale != 1 ? scratch.matrix(stream.rows, stream.cols) : given;
  const Matrix out = scratch.matrix(stream.rows, stream.cols);
  if (norm) {
    norm.apply(layer, layer.width, pass, given, in);
  } else if (input_scale != 1) {
    copy_into(pass, given, in);
  }
  if (input == BranchInput::kLent) copy_into(pass, in, side);
  scale_by(pass, static_cast<float>(input_scale), in);
  block.forward(layer, pass, batch, in, out, side);
  output_norm.apply(layer, layer.width, pass, out);
  scale_by(pass, static_cast<float>(output_scale), out);
  add_into(pass, out, stream);
  sum_norm.apply(layer, layer.width, pass, stream);
  if (!sum_gain.empty()) scale_rows(pass, stream, pass.weights().values(layer.name(sum_gain)));
}

}  // namespace tare
