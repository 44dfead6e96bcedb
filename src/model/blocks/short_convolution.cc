#include "model/blocks/short_convolution.h"

#include "model/blocks/recurrence.h"
#include "model/pass.h"

namespace tare {
namespace {

struct ShortConvolutionParts {
  Site input;
  Site output;
  Recurrence convolution;

  ShortConvolutionParts(const ShortConvolution& block, const Scope& scope)
      : input{Role::kAttention, {scope.linear("in_proj", 3 * scope.width, scope.width)}, block.bias},
        output{Role::kAttention, {scope.linear("out_proj", scope.width, scope.width)}, block.bias, "", Split::kInputs},
        convolution{.channels = scope.width,
                    .taps = block.taps,
                    .bias = block.bias,
                    .activation = Activation::kIdentity,
                    .modules = {"conv"}} {}
};

}  // namespace

void ShortConvolution::declare(const Scope& scope, Inventory& inventory) const {
  const ShortConvolutionParts parts(*this, scope);
  inventory.add(parts.input, scope.input);
  parts.convolution.declare(scope, inventory);
  Absorber gates = rows_of(parts.input, 0, scope.width);
  gates.gated = true;
  inventory.add(parts.output, std::make_shared<Absorber>(std::move(gates)));
}

void ShortConvolution::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  const ShortConvolutionParts parts(*this, scope);
  Pass::Scratch scratch(pass);
  const Matrix all = scratch.matrix(in.rows, 3 * scope.width);
  const auto third = [&](int64_t index) { return all.with_cols({index * scope.width, scope.width}); };
  pass.project(parts.input, in, {all});
  activate_gated(Activation::kIdentity, third(0), third(2));
  const Matrix mixed = scratch.matrix(in.rows, scope.width);
  parts.convolution.run(scope, pass, batch, nullptr, third(0), mixed);
  activate_gated(Activation::kIdentity, mixed, third(1));
  pass.project(parts.output, mixed, {out});
}

}  // namespace tare
