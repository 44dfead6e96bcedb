// The layout of llm-compressor and the compressed-tensors package.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "base/strings.h"
#include "layouts/auto_round.h"
#include "layouts/compressed_config.h"
#include "layouts/layout.h"
#include "model/conventions.h"

namespace tare {
namespace {

std::string_view strategy_of(const Format& format, bool is_weight) {
  if (format.block == 0) return "tensor";
  if (format.block == kWholeRow) return is_weight ? "channel" : "token";
  if (format.block_rows > 1) return "block";
  return format.tensor_scale ? "tensor_group" : "group";
}

Json arguments_of(const Format& format, bool is_weight) {
  Json dynamic = !is_weight && !format.tensor_scale;
  if (!is_weight && format.tensor_scale && format.block != 0) dynamic = "local";
  Json entry = JsonObject{{"num_bits", format.element.bits},
                          {"type", format.element.integer ? "int" : "float"},
                          {"symmetric", !format.zero_point},
                          {"strategy", strategy_of(format, is_weight)},
                          {"dynamic", std::move(dynamic)}};
  if (format.block_rows > 1) {
    entry["block_structure"] = std::vector{format.block_rows, format.block};
  } else if (format.block > 0) {
    entry["group_size"] = format.block;
  }
  if (format.is_microscaled()) entry["scale_dtype"] = format.tensor_scale ? "torch.float8_e4m3fn" : "torch.uint8";
  if (format.shuffled) entry["actorder"] = "group";
  return entry;
}

// Takes out what plays no part in tare's reading: what rounds outputs, the rotations of queries and keys, and the zero
// points that a symmetric scheme for attention leaves behind.
void drop_unused_tensors(const Declaration& declaration, TensorSet& tensors) {
  const auto is_unused = [&](const std::string& name) {
    const std::string leaf = leaf_of(name);
    if (leaf == "output_scale" || leaf == "output_zero_point") return !declaration.unemulated.empty();
    if (leaf == "q_zero_point" || leaf == "k_zero_point" || leaf == "v_zero_point") return declaration.cache != nullptr;
    return declaration.changes_basis && (name.ends_with("_q_attn.weight") || name.ends_with("_k_cache.weight"));
  };
  for (const std::string& name : mapped(tensors.tensors(), &TensorInfo::name)) {
    if (is_unused(name)) tensors.take(name);
  }
}

// Matches a module and all below it, since engines give the linears there names of their own.
std::string pattern_below(const std::string& module) {
  return fmt::format("re:{}(\\..*)?$", escaped_for_regex(module));
}

// Adds the names under which transformers holds a multimodal model's modules, which are not the published ones.
std::vector<std::string> with_held_names(const Plan& plan, const std::vector<std::string>& names) {
  const std::string example = plan.treatments.empty() ? "" : plan.treatments.begin()->first;
  // Qwen2-VL's decoder is published as `model` itself, with the tower beside it.
  const bool beside_tower =
      is_under(example, "model") && ModuleName(example).unwrapped == example &&
      std::ranges::any_of(plan.excluded.modules, [](const std::string& module) {
        return module.find('.') == std::string::npos && module != "mtp" && names_carried_module(module);
      });
  std::set<std::string> all(names.begin(), names.end());
  if (!is_under(example, "language_model") && !beside_tower) return {all.begin(), all.end()};
  for (const std::string& name : names) {
    const std::string unwrapped = ModuleName(name).unwrapped;
    if (unwrapped != name || (beside_tower && is_under(name, "model"))) {
      all.insert(is_under(unwrapped, "model") ? "model.language_model" + unwrapped.substr(unwrapped.find('.'))
                                              : unwrapped);
    } else if (!is_under(name, "model") && name != "lm_head") {
      all.insert("model." + name);
    }
  }
  return {all.begin(), all.end()};
}

Json targets_of(const Plan& plan, const Scheme& scheme) {
  std::vector<std::string> targets;
  for (const auto& [module, own] : plan.listed) {
    if (own == &scheme && (plan.schemes.size() > 1 || leaf_of(module) == "lm_head")) targets.push_back(module);
  }
  for (const auto& [module, own] : plan.fused) {
    if (own == &scheme) targets.push_back(module);
  }
  targets = with_held_names(plan, targets);
  if (plan.schemes.size() == 1) targets.insert(targets.begin(), "Linear");
  return targets;
}

class CompressedTensors final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType float_type) const override {
    scheme.weights.rule = ScaleRule::kCompressedTensors;
    if (!scheme.weights.is_microscaled()) scheme.weights.scale = float_type;
    if (scheme.inputs) scheme.inputs->rule = ScaleRule::kCompressedTensors;
    return scheme;
  }

  // vLLM takes no partial word of these, and for an unknown architecture the words are what gives a row's length.
  std::string objection(const Site& site, const MatrixSpec& linear, const Scheme& scheme) const override {
    const int bits = scheme.weights.element.bits;
    const int multiple = 32 / std::gcd(bits, 32);
    if (bits >= 4 || linear.cols % multiple == 0) return Layout::objection(site, linear, scheme);
    return fmt::format("its number of inputs is not a multiple of {}", multiple);
  }

  bool holds(const CacheScheme& cache) const override { return cache.format == kFp8; }
  bool holds_several_schemes() const override { return true; }
  // Below 4 bits they cut the KL by a fifth or more, and vLLM has the same kernel for both forms.
  bool prefers_zero_points(const Scheme& scheme) const override {
    return scheme.name == "W4A16_AWQ" || scheme.weights.element.bits < 4;
  }

  std::vector<Part> parts(const LinearForm& linear) const override {
    const Format& format = linear.scheme.weights;
    const MatrixSpec& matrix = linear.matrix;
    const int bits = format.element.bits;
    const bool in_words =
        format.element.integer &&
        (linear.variant.empty() ? format_name(linear.scheme) == "pack-quantized" : linear.variant != kUnpacked);
    const int offset = 1 << (bits - 1);
    std::vector<Part> parts;
    if (in_words || (!format.element.integer && bits < 8)) {
      parts.push_back(linear.grid(Content::kCodes, matrix.name("weight_packed"), in_words ? DType::kI32 : DType::kU8,
                                  {.bits = bits, .offset = in_words ? offset : 0}));
    } else {
      parts.push_back(linear.codes_as_weight({.bits = 8}));
    }
    parts.push_back(format.block != 0 ? linear.scales("weight_scale")
                                      : linear.list(Content::kTensorScale, "weight_scale", format.scale, {1}));
    if (format.zero_point) {
      const Packing packing =
          in_words ? Packing{.bits = bits, .across_rows = true, .offset = offset} : Packing{.bits = 8};
      parts.push_back(
          linear.grid(Content::kZeros, matrix.name("weight_zero_point"), in_words ? DType::kI32 : DType::kI8, packing));
    }
    if (in_words) parts.push_back(linear.list(Content::kShape, "weight_shape", DType::kI64, {2}));
    if (format.element.integer && format.block > 0) {
      parts.push_back(linear.list(Content::kGroups, "weight_g_idx", DType::kI32, {matrix.cols}));
      parts.back().optional = !format.shuffled;
    }
    const auto add_global = [&](Content content, std::string_view companion) {
      parts.emplace_back(linear.list(content, companion, DType::kF32, {1})).reciprocal = true;
    };
    if (format.tensor_scale && format.block != 0) add_global(Content::kTensorScale, "weight_global_scale");
    if (!linear.scheme.inputs || !linear.scheme.has_static_inputs()) return parts;
    if (linear.scheme.inputs->block != 0) {
      add_global(Content::kInputScale, "input_global_scale");
    } else {
      parts.push_back(linear.list(Content::kInputScale, "input_scale", linear.float_type, {1}));
      if (linear.scheme.inputs->zero_point) {
        parts.push_back(linear.list(Content::kInputZero, "input_zero_point", DType::kI8, {1}));
      }
    }
    return parts;
  }

  std::array<TensorInfo, 2> cache_scales(const CacheSpec& cache, DType float_type) const override {
    std::array<TensorInfo, 2> scales = Layout::cache_scales(cache, float_type);
    for (TensorInfo& scale : scales) scale = {scale.name, float_type, {1}};
    return scales;
  }

  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method == "compressed-tensors" || method == "compressed_tensors" || method == "sparseml" ||
           auto_round_packing(entry) == kOtherPacking;
  }

  void read(const Field& entry, Declaration& declaration) const override {
    if (!auto_round_packing(entry).empty()) return read_auto_round_floats(entry, declaration);
    read_compressed_tensors(entry, declaration);
  }

  void adapt(Declaration& declaration, TensorSet& tensors) const override { drop_unused_tensors(declaration, tensors); }

  Json config_entry(const Plan& plan) const override {
    JsonObject groups;
    std::string_view format = plan.schemes.empty() ? "dense" : format_name(plan.schemes[0]);
    for (const Scheme& scheme : plan.schemes) {
      if (format_name(scheme) != format) format = "mixed-precision";
      groups.emplace_back(
          "group_" + std::to_string(groups.size()),
          JsonObject{{"targets", targets_of(plan, scheme)},
                     {"weights", arguments_of(scheme.weights, true)},
                     {"input_activations", scheme.inputs ? arguments_of(*scheme.inputs, false) : Json()},
                     {"output_activations", Json()},
                     {"format", format_name(scheme)}});
    }
    std::vector<std::string> ignored = with_held_names(plan, plan.excluded.linears);
    append(ignored, mapped(with_held_names(plan, plan.excluded.modules), pattern_below));
    if (plan.safeguards.excludes_absorbed_by_pattern) ignored.emplace_back(R"(re:.*\.kv_b_proj$)");
    return JsonObject{{"quant_method", name()},
                      {"format", format},
                      {"quantization_status", "compressed"},
                      {"config_groups", std::move(groups)},
                      {"ignore", ignored},
                      {"kv_cache_scheme", plan.cache != nullptr ? arguments_of(plan.cache->format, false) : Json()}};
  }
};

}  // namespace

const Layout& compressed_tensors_layout() {
  static const CompressedTensors kLayout({.name = "compressed-tensors",
                                          .codes = "weight_packed",
                                          .once_per_linear = "weight_scale",
                                          .companions = {"weight_scale", "weight_global_scale", "weight_zero_point"},
                                          .unused_zeros = "weight_zero_point",
                                          .telltales = {".weight_packed"},
                                          .telltale_rank = 3,
                                          .recipe_files = {"recipe.yaml"}});
  return kLayout;
}

}  // namespace tare
