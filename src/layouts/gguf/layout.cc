// GGUF, as far as it is a layout like the others. The files beside this one plan, write and read it.
#include "layouts/layout.h"

#include "formats/ggml.h"
#include "io/gguf.h"

namespace tare {
namespace {

class Gguf final : public Layout {
 public:
  using Layout::Layout;

  // llama.cpp rounds the inputs of every product in its own way, whatever the file says.
  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    if (is_ggml(scheme)) return scheme;
    for (const Scheme& type : ggml_types()) {
      if (type.weights.is_microscaled() && same_grid(type.weights, scheme.weights)) return type;
    }
    return std::nullopt;
  }

  bool is_gguf() const override { return true; }
  bool holds_several_schemes() const override { return true; }
  std::string objection(const Site& /*site*/, const MatrixSpec& /*linear*/, const Scheme& /*scheme*/) const override {
    return "";
  }

  // This gives only the size, since a GGUF tensor may hold several linears, or a part of one.
  std::vector<Part> parts(const LinearForm& linear) const override {
    const int64_t row_bytes = find_ggml_type(linear.scheme.name)->bytes_of(linear.matrix.cols);
    return {{Content::kCodes, {linear.matrix.weight_name(), DType::kU8, {linear.matrix.rows, row_bytes}}}};
  }

  bool recognizes(const Field& /*entry*/) const override { return false; }
  void read(const Field& /*entry*/, Declaration& /*declaration*/) const override {}
  Json config_entry(const Plan& /*plan*/) const override { return {}; }
};

}  // namespace

const Layout& gguf_layout() {
  static const Gguf kLayout({.name = "gguf"});
  return kLayout;
}

}  // namespace tare
