// The layouts of AutoAWQ and of llm-awq, the code of the AWQ paper (Lin et al., 2023, arXiv:2306.00978). tare writes
// the GEMM packing, and also reads the later GEMV ones.
#include <algorithm>

#include "base/strings.h"
#include "layouts/auto_round.h"
#include "layouts/layout.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

using Order = Packing::Order;

constexpr std::string_view kGemv = "gemv";
constexpr std::string_view kGemvFast = "gemv_fast";
constexpr std::string_view kInterleaved = "interleaved";
constexpr const char* kAwqConfigFile = "quantize_config.json";
constexpr int kOffset = 8;

// The GEMV kernels would read past a short row of zero points, so rows are padded to this many words.
int zero_word_multiple(int group) { return group > 0 && group < 128 ? std::min(128 / group, 4) : 1; }

// No scale can be folded through an activation function, so llm-awq divides its output by a stored vector.
bool follows_activation(const MatrixSpec& linear) {
  const std::string leaf = leaf_of(linear.module);
  return leaf == "down_proj" || leaf == "c_proj" || leaf == "dense_4h_to_h";
}

std::vector<Part> packed_parts(const LinearForm& linear) {
  const MatrixSpec& matrix = linear.matrix;
  const int multiple = zero_word_multiple(linear.scheme.weights.block);
  const std::string codes = matrix.name("qweight");
  const std::string zeros = matrix.name(linear.variant == kInterleaved ? "scaled_zeros" : "qzeros");
  if (linear.variant == kGemv) {
    return {linear.grid(Content::kCodes, codes, DType::kI32, {.bits = 4, .offset = kOffset}),
            linear.grid(Content::kZeros, zeros, DType::kI32, {.bits = 4, .offset = kOffset, .pad = multiple}),
            linear.scales("scales", {.pad = 8 * multiple})};
  }
  if (!linear.variant.empty()) {
    const Packing padded{.transposed = true, .pad = 8 * multiple};
    return {linear.grid(Content::kCodes, codes, DType::kI16,
                        {.bits = 4, .across_rows = true, .order = Order::kInterleaved, .offset = kOffset}),
            linear.grid(Content::kScaledZeros, zeros, DType::kF16, padded), linear.scales("scales", padded)};
  }
  const Packing gemm{.bits = 4, .across_rows = true, .transposed = true, .order = Order::kAwq, .offset = kOffset};
  return {linear.grid(Content::kCodes, codes, DType::kI32, gemm),
          linear.grid(Content::kZeros, zeros, DType::kI32, gemm), linear.scales("scales", {.transposed = true})};
}

// Tells the packing from the tensors' types and shapes. The result is empty for GEMM.
std::string_view packing_of(const TensorInfo& codes, const TensorSet& tensors) {
  const std::string module = parent_of(codes.name);
  if (codes.dtype == DType::kI16) return tensors.find(module + ".scaled_zeros") != nullptr ? kInterleaved : kGemvFast;
  const TensorInfo* scales = tensors.find(module + ".scales");
  if (scales == nullptr || scales->shape.size() != 2 || scales->shape[1] == 8 * codes.shape[1]) return "";
  return scales->shape[0] == codes.shape[0] ? kGemv : "";
}

class Awq : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    Format& weights = scheme.weights;
    if (weights.element != kInt4 || scheme.inputs || weights.block == 0 || weights.shuffled) return std::nullopt;
    weights.scale = DType::kF16;
    weights.zero_point = true;
    weights.rule = ScaleRule::kAwq;
    return scheme;
  }

  std::string objection(const Site& /*site*/, const MatrixSpec& linear, const Scheme& /*scheme*/) const override {
    if (linear.stacked > 0) return kNoStacks;
    return linear.rows % 8 != 0 ? "its number of outputs is not a multiple of 8" : "";
  }

  std::vector<Part> parts(const LinearForm& linear) const override {
    std::vector<Part> parts = packed_parts(linear);
    if (!follows_activation(linear.matrix)) return parts;
    const TensorInfo divisors{parent_of(linear.matrix.module) + ".act.scales", DType::kF16, {linear.matrix.cols}};
    parts.insert(parts.begin() + 1, {.content = Content::kPreScale,
                                     .tensor = divisors,
                                     .reciprocal = true,
                                     .optional = !linear.pre_scaled,
                                     .leads = true});
    return parts;
  }

  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method == "awq" || auto_round_packing(entry) == "auto_awq" ||
           (method.empty() && entry["zero_point"].present() && entry["version"].present());
  }

  void read(const Field& entry, Declaration& declaration) const override {
    const auto read_group = [&](const Field& overrides) {
      const Field bits = overrides["bits"].or_else(entry["bits"]).or_else(entry["w_bit"]);
      if (bits.integer_or(4) != 4) bits.fail("tare reads this layout with 4 bits", "use the unquantized model");
      // An enum that was saved by its name reads AWQLinearVersion.GEMM.
      const std::string version = lower_case(leaf_of(entry["version"].string_or("gemm")));
      // AutoRound's symmetric weights say that they have no zero points, and store them all the same.
      const bool has_zeros = entry["zero_point"].boolean_or(true) || entry["provider"].string_or("") == "auto-round";
      if (!has_zeros || (version != "gemm" && !version.starts_with("gemv"))) {
        entry.fail("tare reads this layout with zero points, as GEMM or GEMV", "use the unquantized model");
      }
      if (!entry["zero_point"].boolean_or(true)) declaration.dialect = "AutoRound's symmetric AWQ";
      Scheme scheme = *find_scheme("W4A16_AWQ");
      scheme.weights.block =
          read_group_size(overrides["group_size"].or_else(entry["group_size"]).or_else(entry["q_group_size"]));
      return SchemeGroup{.scheme = fit(scheme, DType::kF16).value_or(scheme),
                         .variant = version == "gemm" ? "" : version};
    };
    if (!auto_round_packing(entry).empty()) return read_auto_round(entry, read_group, declaration);
    declaration.exclusions = read_names(entry["modules_to_not_convert"]);
    declaration.attempt([&] { declaration.add(read_group(entry)); });
  }

  std::string_view family() const override { return "awq"; }

  Json config_entry(const Plan& plan) const override {
    const std::vector<std::string> excluded = excluded_names(plan);
    const bool needs_list = excluded != std::vector<std::string>{"lm_head"} || plan.safeguards.always_lists_exclusions;
    return JsonObject{
        {"quant_method", "awq"}, {"bits", 4},         {"group_size", plan.schemes[0].weights.block},
        {"zero_point", true},    {"version", "gemm"}, {"modules_to_not_convert", needs_list ? Json(excluded) : Json()}};
  }

  std::string label(const Scheme& /*scheme*/) const override { return "W4A16_AWQ"; }
};

class LlmAwq final : public Awq {
 public:
  using Awq::Awq;

  DType kept_type(DType /*source*/) const override { return DType::kF16; }

  PreScale pre_scale(const Site& site, const Scheme& /*scheme*/) const override {
    return site.role == Role::kMlp && !site.absorber && follows_activation(site.linears[0]) ? PreScale::kAlways
                                                                                            : PreScale::kNever;
  }

  bool recognizes(const Field& entry) const override {
    return quant_method(entry).empty() && (entry["zero_point"].present() || entry["w_bit"].present());
  }

  // llm-awq changed its packing twice without a word in any config, so only the tensors tell which one is used.
  void adapt(Declaration& declaration, TensorSet& tensors) const override {
    const auto codes = std::ranges::find_if(tensors.tensors(), [](const TensorInfo& tensor) {
      return tensor.name.ends_with(".qweight") && tensor.shape.size() == 2;
    });
    if (codes == tensors.tensors().end() || declaration.groups.empty()) return;
    declaration.groups[0].variant = packing_of(*codes, tensors);
  }

  Json config_entry(const Plan& /*plan*/) const override { return {}; }

  std::vector<ConfigFile> own_files(const Plan& plan) const override {
    const Json settings = JsonObject{{"bits", 4}, {"group_size", plan.schemes[0].weights.block}, {"zero_point", true}};
    return {{kAwqConfigFile, dump_json(settings, 2) + "\n"}};
  }
};

}  // namespace

const Layout& awq_layout() {
  static const Awq kLayout({.name = "awq",
                            .codes = "qweight",
                            .once_per_linear = ".qweight",
                            .companions = {"qzeros"},
                            .telltales = {".qweight"},
                            .telltale_rank = 4,
                            .config_files = {kAwqConfigFile, "quant_config.json"}});
  return kLayout;
}

const Layout& llm_awq_layout() {
  static const LlmAwq kLayout({.name = "llm-awq",
                               .codes = "qweight",
                               .companions = {"scaled_zeros"},
                               .telltales = {".act.scales", ".scaled_zeros"},
                               .telltale_rank = 5,
                               .config_files = {kAwqConfigFile},
                               .lists_exclusions = false});
  return kLayout;
}

}  // namespace tare
