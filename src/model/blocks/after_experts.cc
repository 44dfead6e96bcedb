#include "model/blocks/after_experts.h"

namespace tare {
namespace {

Site widening_site(const Widening& block, const Scope& scope) {
  return {.role = Role::kMlp,
          .linears = {scope.linear("fc2_latent_proj", scope.width, block.latent_width)},
          .split = Split::kNone};
}

}  // namespace

void Widening::declare(const Scope& scope, Inventory& inventory) const { inventory.add(widening_site(*this, scope)); }

void Widening::forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix /*in*/, Matrix out,
                       Matrix notes) const {
  pass.project(widening_site(*this, scope), notes.with_cols({0, latent_width}), {out});
}

void MlpBesideExperts::declare(const Scope& scope, Inventory& inventory) const {
  mlp.declare(scope / "mlp", inventory);
  mlp_norm.declare(scope, scope.width, inventory);
  experts_norm.declare(scope, scope.width, inventory);
}

void MlpBesideExperts::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                               Matrix notes) const {
  mlp.forward(scope / "mlp", pass, batch, in, out);
  mlp_norm.apply(scope, scope.width, pass, out);
  Pass::Scratch scratch(pass);
  const Matrix normed = scratch.matrix(in.rows, scope.width);
  experts_norm.apply(scope, scope.width, pass, notes.with_cols({0, scope.width}), normed);
  add_into(normed, out);
}

}  // namespace tare
