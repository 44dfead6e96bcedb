#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/blocks/norm.h"
#include "model/pass.h"

namespace tare {

// Any value with declare() and forward(), such as Attention, under its module's name.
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
  void forward(const Scope& layer, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
    kind_->forward(scope_in(layer), pass, batch, in, out);
  }

 private:
  struct AnyKind {
    virtual ~AnyKind() = default;
    virtual void declare(const Scope& scope, Inventory& inventory) const = 0;
    virtual void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const = 0;
  };

  template <class Kind>
  struct Holder final : AnyKind {
    Kind kind;

    explicit Holder(Kind value) : kind(std::move(value)) {}
    void declare(const Scope& scope, Inventory& inventory) const override { kind.declare(scope, inventory); }
    void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const override {
      kind.forward(scope, pass, batch, in, out);
    }
  };

  std::string module_;
  std::shared_ptr<const AnyKind> kind_;
};

// stream = sum_norm(stream + output_norm(block(norm(stream))))
struct Branch {
  Norm norm;
  Block block;
  Norm output_norm;
  Norm sum_norm;

  void declare(const Scope& layer, Inventory& inventory) const;
  void forward(const Scope& layer, Pass& pass, const Batch& batch, Matrix stream) const;
};

using Layer = std::vector<Branch>;

}  // namespace tare
