#include "model/blocks/after_experts.h"
#include "model/operations.h"

namespace tare {
namespace {

Site up_projection_site(const LatentUpProjection& block, const Scope& scope) {
  return {.role = Role::kMlp,
          .linears = {scope.linear("fc2_latent_proj", scope.width, block.latent_width)},
          .split = Split::kNone};
}

}  // namespace

void LatentUpProjection::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(up_projection_site(*this, scope));
}

void LatentUpProjection::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix /*in*/, Matrix out,
                                 Matrix side) const {
  pass.project(up_projection_site(*this, scope), side.with_cols({0, latent_width}), {out});
}

void MlpBesideExperts::declare(const Scope& scope, Inventory& inventory) const {
  mlp.declare(scope / "mlp", inventory);
  mlp_norm.declare(scope, scope.width, inventory);
  experts_norm.declare(scope, scope.width, inventory);
}

void MlpBesideExperts::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                               Matrix side) const {
  mlp.forward(scope / "mlp", pass, batch, in, out);
  mlp_norm.apply(scope, scope.width, pass, out);
  Pass::Scratch scratch(pass);
  const Matrix normed = scratch.matrix(in.rows, scope.width);
  experts_norm.apply(scope, scope.width, pass, side.with_cols({0, scope.width}), normed);
  add_into(pass, normed, out);
}

}  // namespace tare
