// The layout of AutoGPTQ and GPTQModel. The format `gptq` stores each zero point minus 1, and `gptq_v2` as it is.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/strings.h"
#include "layouts/auto_round.h"
#include "layouts/layout.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

constexpr std::string_view kGptqV2 = "gptq_v2";
constexpr std::string_view kGptqV1 = "gptq";
constexpr const char* kUseGptqModel = "use GPTQModel on this checkpoint";

// The first stores zero points as the format gptq does, and the others as gptq_v2.
constexpr auto kAutoRoundPackings = std::to_array<std::string_view>({"auto_gptq", "gptqmodel", "auto_round"});

// `gptq` cannot hold a zero point of 0, but it is the format that every reader takes.
std::string_view usual_format(const Format& weights) { return weights.zero_point ? kGptqV2 : kGptqV1; }

SchemeGroup read_group(const Field& entry, const Field& overrides) {
  const auto setting = [&](std::string_view key) { return overrides[key].or_else(entry[key]); };
  const int64_t bits = setting("bits").integer();
  if (bits < 2 || bits > 8) setting("bits").fail("tare reads this layout with 2 to 8 bits", kUseGptqModel);
  if (leaf_of(setting("pack_dtype").string_or("int32")) != "int32") {  // Some writers put "torch." in front.
    setting("pack_dtype").fail("tare reads only int32", kUseGptqModel);
  }
  if (entry["rotation"].present()) entry["rotation"].fail("tare does not implement rotations", kUseGptqModel);
  const Field stored = entry["checkpoint_format"].or_else(entry["format"]);
  const std::string format = lower_case(leaf_of(stored.string_or(kGptqV1)));  // Some write FORMAT.GPTQ.
  if ((format != kGptqV1 && format != kGptqV2) || entry["is_marlin_format"].boolean_or(false)) {
    stored.fail("tare reads the formats gptq and gptq_v2", kUseGptqModel);
  }
  const int group = read_group_size(setting("group_size"));
  const Format weights{.element = integer_element(static_cast<int>(bits)),
                       .block = group,
                       .scale = DType::kF16,
                       .zero_point = !setting("sym").boolean_or(true),
                       .shuffled = setting("desc_act").boolean_or(false) && group != kWholeRow,
                       .rule = ScaleRule::kGptq};
  return {.scheme = scheme_with(weights, std::nullopt), .variant = format};
}

class Gptq final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    if (!scheme.weights.element.integer || scheme.inputs || scheme.weights.block == 0) return std::nullopt;
    scheme.weights.scale = DType::kF16;
    scheme.weights.rule = ScaleRule::kGptq;
    return scheme;
  }

  std::string objection(const Site& /*site*/, const MatrixSpec& linear, const Scheme& scheme) const override {
    if (linear.stacked > 0) return kNoStacks;
    // Readers take only whole words of codes and of zero points.
    const int multiple = 32 / std::gcd(scheme.weights.element.bits, 4);
    if (linear.rows % multiple == 0 && linear.cols % multiple == 0) return "";
    return fmt::format("its numbers of inputs and outputs are not both multiples of {}", multiple);
  }

  std::vector<Part> parts(const LinearForm& linear) const override {
    const Format& format = linear.scheme.weights;
    const int bits = format.element.bits;
    const int offset = 1 << (bits - 1);
    const bool less_one = (linear.variant.empty() ? usual_format(format) : linear.variant) == kGptqV1;
    std::vector<Part> parts{
        linear.grid(Content::kCodes, linear.matrix.name("qweight"), DType::kI32,
                    {.bits = bits, .transposed = true, .offset = offset}),
        linear.grid(Content::kZeros, linear.matrix.name("qzeros"), DType::kI32,
                    {.bits = bits, .across_rows = true, .transposed = true, .offset = offset - (less_one ? 1 : 0)}),
        linear.scales("scales", {.transposed = true}),
        linear.list(Content::kGroups, "g_idx", DType::kI32, {linear.matrix.cols})};
    parts[1].less_one = less_one;
    parts.back().optional = !linear.variant.empty() && !format.shuffled;
    return parts;
  }

  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method == "gptq" || contains(kAutoRoundPackings, auto_round_packing(entry)) ||
           (method.empty() && (entry["desc_act"].exists() || entry["sym"].exists()));
  }

  void read(const Field& entry, Declaration& declaration) const override {
    if (const std::string packing = auto_round_packing(entry); !packing.empty()) {
      const auto read_own = [&](const Field& overrides) {
        SchemeGroup group = read_group(entry, overrides);
        group.variant = packing == kAutoRoundPackings[0] ? kGptqV1 : kGptqV2;
        return group;
      };
      return read_auto_round(entry, read_own, declaration);
    }
    if (const Field dynamic = entry["dynamic"]; dynamic.present()) {
      for (const auto& [pattern, overrides] : dynamic.members()) {
        const std::string regex =
            "re:" + pattern.substr(pattern.starts_with("-:") || pattern.starts_with("+:") ? 2 : 0);
        if (pattern.starts_with("-:")) {
          declaration.exclusions.push_back(regex);
          continue;
        }
        declaration.attempt(
            [&] {
              SchemeGroup group = read_group(entry, overrides);
              group.targets = {regex};
              declaration.groups.push_back(std::move(group));
            },
            {regex});
      }
    }
    declaration.attempt([&] { declaration.add(read_group(entry, entry)); });
  }

  std::string_view variant_note(std::string_view variant) const override {
    return variant == kGptqV2 ? " in the gptq_v2 format" : "";
  }

  Json config_entry(const Plan& plan) const override {
    const Format& weights = plan.schemes[0].weights;
    const bool has_head =
        std::ranges::any_of(plan.treatments, [](const auto& entry) { return leaf_of(entry.first) == "lm_head"; });
    Json entry = JsonObject{{"quant_method", "gptq"},
                            {"bits", weights.element.bits},
                            {"group_size", weights.block},
                            {"desc_act", weights.shuffled},
                            {"sym", !weights.zero_point},
                            {"lm_head", has_head},
                            {"checkpoint_format", usual_format(weights)}};
    JsonObject skipped;
    const auto skip = [&](const std::vector<std::string>& names, std::string_view ending) {
      for (const std::string& name : names) {
        if (leaf_of(name) == "lm_head") continue;
        skipped.emplace_back(fmt::format("-:{}{}", escaped_for_regex(name), ending), JsonObject{});
      }
    };
    skip(plan.excluded.linears, "$");
    skip(plan.excluded.fused, "$");
    skip(plan.excluded.modules, "(\\..*)?$");
    if (!skipped.empty()) entry["dynamic"] = std::move(skipped);
    return entry;
  }
};

}  // namespace

const Layout& gptq_layout() {
  static const Gptq kLayout({.name = "gptq",
                             .codes = "qweight",
                             .once_per_linear = ".qweight",
                             .companions = {"qzeros"},
                             .telltales = {".g_idx"},
                             .telltale_rank = 6,
                             .config_files = {"quantize_config.json"}});
  return kLayout;
}

}  // namespace tare
