// The layout of an unquantized checkpoint. Quantized weights are stored decoded, as floats.
#include "layouts/layout.h"

namespace tare {
namespace {

class Plain final : public Layout {
 public:
  using Layout::Layout;

  // Nothing would tell an engine to round the inputs.
  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    scheme.inputs.reset();
    return scheme;
  }

  bool holds_codes() const override { return false; }
  bool holds_several_schemes() const override { return true; }
  bool stacks_experts() const override { return true; }

  std::vector<Part> parts(const LinearForm& linear) const override {
    return {linear.grid(Content::kCodes, linear.matrix.weight_name(), linear.float_type,
                        {.transposed = linear.matrix.transposed})};
  }

  bool recognizes(const Field& /*entry*/) const override { return false; }
  void read(const Field& /*entry*/, Declaration& /*declaration*/) const override {}
  Json config_entry(const Plan& /*plan*/) const override { return {}; }
};

}  // namespace

const Layout& plain_layout() {
  static const Plain kLayout({.name = "plain"});
  return kLayout;
}

}  // namespace tare
