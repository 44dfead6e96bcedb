// A layer is a list of residual branches, each of which is a block between optional norms.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "model/blocks/norm.h"

namespace tare {

// Holds any value with declare() and forward(), such as Attention, under its module's name. Its forward() may also take
// the side channels; see Model::side_width.
class Block {
 public:
  template <class Kind>
  Block(std::string module, Kind kind)
      : module_(std::move(module)), kind_(std::make_shared<Holder<Kind>>(std::move(kind))) {}

  const std::string& module() const { return module_; }
  Scope scope_in(const Scope& layer) const { return layer / module_; }
  // Returns null if the block is of another kind.
  template <class Kind>
  const Kind* as() const {
    const auto* holder = dynamic_cast<const Holder<Kind>*>(kind_.get());
    return holder != nullptr ? &holder->kind : nullptr;
  }

  // Whether a tape can follow its forward pass; see model/operations.h.
  bool is_taped() const { return kind_->is_taped(); }
  void declare(const Scope& layer, Inventory& inventory) const { kind_->declare(scope_in(layer), inventory); }
  void forward(const Scope& layer, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out, Matrix side) const {
    kind_->forward(scope_in(layer), pass, batch, in, out, side);
  }

 private:
  struct AnyKind {
    virtual ~AnyKind() = default;
    virtual bool is_taped() const = 0;
    virtual void declare(const Scope& scope, Inventory& inventory) const = 0;
    virtual void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                         Matrix side) const = 0;
  };

  template <class Kind>
  struct Holder final : AnyKind {
    Kind kind;

    explicit Holder(Kind value) : kind(std::move(value)) {}
    bool is_taped() const override {
      if constexpr (requires { kind.is_taped(); }) return kind.is_taped();
      return false;
    }
    void declare(const Scope& scope, Inventory& inventory) const override { kind.declare(scope, inventory); }
    void forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                 Matrix side) const override {
      if constexpr (requires { kind.forward(scope, pass, batch, in, out, side); }) {
        kind.forward(scope, pass, batch, in, out, side);
      } else {
        kind.forward(scope, pass, batch, in, out);
      }
    }
  };

  std::string module_;
  std::shared_ptr<const AnyKind> kind_;
};

// Where two blocks read one norm, the first branch leaves its output in the side channels for the second.
enum class BranchInput : uint8_t { kOwn, kLent, kBorrowed };

// stream = sum_gain x sum_norm(stream + output_scale x output_norm(block(input_scale x norm(stream))))
struct Branch {
  Norm norm;
  Block block;
  Norm output_norm;
  Norm sum_norm;
  std::string sum_gain;  // This names a tensor of one value, or is empty.
  BranchInput input = BranchInput::kOwn;
  double input_scale = 1;  // A mixture of experts has neither scale.
  double output_scale = 1;
  bool is_residual = true;  // If not, a later branch takes the block's output out of the stream; see HyperConnection.

  void declare(const Scope& layer, Inventory& inventory) const;
  // Each row is a token's residual stream and then its side channels.
  void forward(const Scope& layer, Pass& pass, const Batch& batch, Matrix rows) const;
  bool only_adds() const { return !output_norm && !sum_norm && sum_gain.empty(); }
};

using Layer = std::vector<Branch>;

}  // namespace tare
