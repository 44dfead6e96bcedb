// A block of one square linear, which stands in for attention or for an MLP.
#pragma once

#include <string>

#include "model/pass.h"

namespace tare {

struct Projection {
  Role role;
  std::string module;

  Site site(const Scope& scope) const { return {role, {scope.linear(module, scope.width, scope.width)}}; }
  static bool is_taped() { return true; }
  void declare(const Scope& scope, Inventory& inventory) const { inventory.add(site(scope), scope.input); }
  void forward(const Scope& scope, Pass& pass, const Batch& /*batch*/, ConstMatrix in, Matrix out) const {
    for (const Range tokens : pass.runs_of(in.rows)) {
      pass.project(site(scope), in.with_rows(tokens), {out.with_rows(tokens)});
    }
  }
};

}  // namespace tare
