// The layout of llm-compressor and the compressed-tensors package.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "layouts/layout.h"
#include "model/conventions.h"
#include "plan/quant_config.h"

namespace tare {
namespace {

constexpr std::string_view kUnpacked = "unpacked";  // Integers take a byte each, however few their bits.
constexpr const char* kUseLlmCompressor = "use llm-compressor's tools on this checkpoint";

std::string_view format_name(const Scheme& scheme) {
  const Format& weights = scheme.weights;
  if (weights.element == kE2M1) return weights.tensor_scale ? "nvfp4-pack-quantized" : "mxfp4-pack-quantized";
  if (weights.element.integer) return weights.element == kInt8 && scheme.inputs ? "int-quantized" : "pack-quantized";
  if (weights.is_microscaled()) return "mxfp8-quantized";
  return scheme.inputs ? "float-quantized" : "naive-quantized";
}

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

Element read_element(const Field& arguments) {
  const int64_t bits = arguments["num_bits"].integer_or(8);
  if (bits != 4 && bits != 8) arguments["num_bits"].fail("tare reads 4 and 8 bits", kUseLlmCompressor);
  if (lower_case(arguments["type"].string_or("int")) == "int") return bits == 4 ? kInt4 : kInt8;
  return bits == 4 ? kE2M1 : kE4M3;
}

void read_blocks(const Field& arguments, Format& format) {
  const int64_t size = arguments["group_size"].integer_or(0);
  const std::string strategy =
      lower_case(arguments["strategy"].string_or(size == 0 ? "tensor" : (size < 0 ? "channel" : "group")));
  if (strategy == "channel" || strategy == "token") {
    format.block = kWholeRow;
  } else if (strategy == "group" || strategy == "tensor_group") {
    format.block = static_cast<int>(arguments["group_size"].count());
  } else if (strategy == "block") {
    read_tile_size(arguments["block_structure"], format);
  } else if (strategy != "tensor") {
    arguments["strategy"].fail("tare does not implement this strategy", kUseLlmCompressor);
  }
  const auto* dynamic = arguments["dynamic"].json().get_ptr<const bool*>();
  format.tensor_scale = strategy == "tensor_group" || (strategy == "tensor" && (dynamic == nullptr || !*dynamic));
  if (strategy == "tensor_group") {
    format.scale = DType::kF8E4M3;
  } else if (format.element == kE2M1 || arguments["scale_dtype"].string_or("") == "torch.uint8") {
    format.scale = DType::kF8E8M0;
  }
}

Format read_format(const Field& arguments, bool is_weight) {
  Format format{.element = read_element(arguments), .rule = ScaleRule::kCompressedTensors};
  read_blocks(arguments, format);
  if (!is_plain_float(format.scale) && !format.is_microscaled()) {
    arguments.fail("tare does not implement such blocks", kUseLlmCompressor);
  }
  format.zero_point = !arguments["symmetric"].boolean_or(true);
  if (format.zero_point && (!is_weight || !format.element.integer || format.block == 0)) {
    arguments["symmetric"].fail("tare implements zero points only for integer weights in rows or groups",
                                kUseLlmCompressor);
  }
  const std::string order = dump_json(arguments["actorder"].json());
  format.shuffled = order == "true" || order == R"("group")" || order == R"("dynamic")";
  return format;
}

SchemeGroup read_group(const Field& group, const Field& usual_format, Declaration& declaration) {
  if (group["output_activations"].present())
    group["output_activations"].fail("tare does not round outputs", kUseLlmCompressor);
  std::optional<Format> inputs;
  if (group["input_activations"].present()) inputs = read_format(group["input_activations"], false);
  SchemeGroup read{scheme_with(read_format(group["weights"], true), inputs), read_names(group["targets"])};
  if (contains(read.targets, "Linear")) read.targets.clear();
  const Field format = group["format"].or_else(usual_format);
  const std::string name = format.string_or("");
  if (!name.empty() && !name.ends_with("-quantized") && name != "mixed-precision") {
    format.fail("tare does not read this format", kUseLlmCompressor);
  }
  const Element& element = read.scheme.weights.element;
  const bool for_integers = name == "pack-quantized" || name == "int-quantized";
  if (name.ends_with("-quantized") && name != "naive-quantized" &&
      (element.integer != for_integers ||
       ((element == kE2M1 || name.find("fp4") != std::string::npos) && name != format_name(read.scheme)))) {
    declaration.contradictions.push_back(
        {.file = group.file(),
         .cause = fmt::format("its format, {}, is not that of its weights, {}", name, describe(read.scheme.weights))});
  }
  const bool is_usually_packed = format_name(read.scheme) == "pack-quantized";
  const bool packed = name.ends_with("-quantized") ? name == "pack-quantized" : is_usually_packed;
  if (element.integer && packed != is_usually_packed) read.variant = packed ? "packed" : kUnpacked;
  return read;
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

  bool holds(const CacheScheme& cache) const override { return cache.format == kFp8; }
  bool holds_several_schemes() const override { return true; }
  bool prefers_zero_points(const Scheme& scheme) const override { return scheme.name == "W4A16_AWQ"; }

  std::vector<Part> parts(const LinearForm& linear) const override {
    const Format& format = linear.scheme.weights;
    const MatrixSpec& matrix = linear.matrix;
    const int bits = format.element.bits;
    const bool in_words =
        format.element.integer &&
        (linear.variant.empty() ? format_name(linear.scheme) == "pack-quantized" : linear.variant != kUnpacked);
    const int offset = 1 << (bits - 1);
    std::vector<Part> parts;
    if (in_words || format.element == kE2M1) {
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
    return method == "compressed-tensors" || method == "compressed_tensors" || method == "sparseml";
  }

  void read(const Field& entry, Declaration& declaration) const override {
    declaration.exclusions = read_names(entry["ignore"]);
    if (const Field groups = entry["config_groups"]; groups.present()) {
      for (const auto& [name, group] : groups.members()) {
        declaration.attempt([&] { declaration.add(read_group(group, entry["format"], declaration)); });
      }
    }
    declaration.attempt([&] {
      const Field strategy = entry["kv_cache_scheme"]["strategy"];
      if (strategy.string_or("tensor") != "tensor") {
        strategy.fail("tare implements one cache scale per layer", kUseLlmCompressor);
      }
      declaration.cache = read_cache_scheme(entry);
    });
    declaration.attempt([&] {
      const Field transforms = entry["transform_config"]["config_groups"];
      if (transforms.present() && !transforms.members().empty()) {
        transforms.fail("tare does not implement transforms", kUseLlmCompressor);
      }
      const Field sparsity = entry["sparsity_config"]["format"];
      if (sparsity.string_or("dense") != "dense") sparsity.fail("tare does not read sparse tensors", kUseLlmCompressor);
    });
  }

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
