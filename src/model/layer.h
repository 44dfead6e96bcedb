#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/blocks/norm.h"
#include "model/pass.h"

namespace tare {

// Any value with declare() and forward(), such as Attention, under its module's name. Its forward() may also take the
// notes; see Model::notes_width.
class Block {
 public:
  template <class Kind>
  Block(std::string module, Kind kind)
      : module_(std::move(module)), kind_(std::make_shared<Holder<Kind>>(std::move(kind))) {}

  const std::string& module() const { return module_; }
  Scope scope_in(const Scope& layer) const { return layer / module_; }
  // Null if it is of another kind.
  template <class Kind>
  const Kind* as() const {
    const auto* holder = dynamic_cast<const Holder<Kind>*>(kind_.get());
    return holder != nullptr ? &holder->kind : nullptr;
  }

  void declare(const Scope& layer, Inventory& inventory) const { kind_->declare(scope_in(layer), inventory); }
  void forward(const Scope& layer, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix notes) const {
    kind_->forward(scope_in(layer), pass, batch, in, out, notes);
  }

 private:
  struct AnyKind {
    virtual ~AnyKind() = default;
    virtual void declare(const Scope& scope, Inventory& inventory) const = 0;
    virtual void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                         Matrix notes) const = 0;
  };

  template <class Kind>
  struct Holder final : AnyKind {
    Kind kind;

    explicit Holder(Kind value) : kind(std::move(value)) {}
    void declare(const Scope& scope, Inventory& inventory) const override { kind.declare(scope, inventory); }
    void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                 Matrix notes) const override {
      if constexpr (requires { kind.forward(scope, pass, batch, in, out, notes); }) {
        kind.forward(scope, pass, batch, in, out, notes);
      } else {
        kind.forward(scope, pass, batch, in, out);
      }
    }
  };

  std::string module_;
  std::shared_ptr<const AnyKind> kind_;
};

// stream = sum_gain x sum_norm(stream + output_norm(block(norm(stream))))
struct Branch {
  Norm norm;
  Block block;
  Norm output_norm;
  Norm sum_norm;
  std::string sum_gain;  // A tensor of one value; empty for none.

  void declare(const Scope& layer, Inventory& inventory) const;
  // Each row is a token's stream and then its notes.
  void forward(const Scope& layer, Pass& pass, const Batch& batch, Matrix rows) const;
  bool only_adds() const { return !output_norm && !sum_norm && sum_gain.empty(); }
};

using Layer = std::vector<Branch>;

}  // namespace tare
