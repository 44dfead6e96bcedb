// The layout that GPT-OSS is released in. Only its stacked experts are quantized, as [experts, outputs, inputs].
#include "layouts/layout.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

class Mxfp4 final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    const Scheme& own = *find_scheme("W4A16_MXFP4");
    return same_grid(own, scheme) ? std::optional(own) : std::nullopt;
  }

  std::string objection(const Site& site, const MatrixSpec& linear, const Scheme& /*scheme*/) const override {
    return linear.stacked > 0 && site.bias ? "" : "it has a form only for GPT-OSS's experts";
  }

  Extent widest_extent() const override { return Extent::kExperts; }
  bool stacks_experts() const override { return true; }

  std::vector<Part> parts(const LinearForm& linear) const override {
    constexpr int64_t kBlockBytes = 16;
    Part codes = linear.grid(Content::kCodes, linear.matrix.name("blocks"), DType::kU8, {.bits = 4});
    codes.tensor.shape.back() /= kBlockBytes;
    codes.tensor.shape.push_back(kBlockBytes);
    return {codes, linear.scales("scales")};
  }

  bool recognizes(const Field& entry) const override { return quant_method(entry) == "mxfp4"; }

  void read(const Field& entry, Declaration& declaration) const override {
    declaration.exclusions = read_names(entry["modules_to_not_convert"]);
    declaration.add({*find_scheme("W4A16_MXFP4")});
  }

  Json config_entry(const Plan& plan) const override {
    return JsonObject{{"quant_method", "mxfp4"}, {"modules_to_not_convert", excluded_names(plan)}};
  }
};

}  // namespace

const Layout& mxfp4_layout() {
  static const Mxfp4 kLayout(
      {.name = "mxfp4", .once_per_linear = "_proj_blocks", .telltales = {"_proj_blocks"}, .telltale_rank = 1});
  return kLayout;
}

}  // namespace tare
