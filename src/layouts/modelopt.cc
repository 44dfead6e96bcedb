// NVIDIA ModelOpt's "unified Hugging Face" checkpoint.
#include <algorithm>
#include <map>

#include "base/strings.h"
#include "layouts/layout.h"
#include "plan/quant_config.h"
#include "tare/version.h"

namespace tare {
namespace {

constexpr const char* kModelOptFile = "hf_quant_config.json";

Json producer() { return JsonObject{{"name", "tare"}, {"version", version()}}; }

Json format_entry(const Format& format, bool dynamic) {
  Json entry = JsonObject{
      {"dynamic", dynamic}, {"num_bits", format.element.bits}, {"type", format.element.integer ? "int" : "float"}};
  if (format.block > 0) entry["group_size"] = format.block;
  if (format.block == kWholeRow) entry["strategy"] = dynamic ? "token" : "channel";
  return entry;
}

Json group_entry(const Scheme& scheme, Json targets) {
  Json group = JsonObject{};
  if (scheme.inputs) group["input_activations"] = format_entry(*scheme.inputs, !scheme.has_static_inputs());
  group["weights"] = format_entry(scheme.weights, false);
  group["targets"] = std::move(targets);
  return group;
}

bool is_smoothed(const Plan& plan, const Scheme& scheme) {
  return std::ranges::any_of(plan.treatments, [&](const auto& entry) {
    const auto& [own, method, pre_scaled] = entry.second;
    return own == &scheme && (pre_scaled || (method.has(kSmoothing) && method.smoothing == Smoothing::kAwq));
  });
}

void add_details(const Scheme& scheme, bool smoothed, Json& entry) {
  if (scheme.weights.block > 0 && scheme.weights.block_rows == 1) entry["group_size"] = scheme.weights.block;
  if (scheme.smoothing != Smoothing::kAwq && !scheme.weights.zero_point) return;
  entry["has_zero_point"] = scheme.weights.zero_point;
  entry["pre_quant_scale"] = smoothed;
}

// Maps each quantized linear to its scheme. A layer's experts appear as one module, which is what engines look up.
std::map<std::string, const Scheme*> quantized_layers(const Plan& plan) {
  std::map<std::string, const Scheme*> layers;
  for (const auto& [module, scheme] : plan.listed) {
    const size_t experts = module.find(".experts.");
    layers.emplace(experts == std::string::npos ? module : module.substr(0, experts) + ".experts", scheme);
  }
  layers.insert(plan.fused.begin(), plan.fused.end());
  // TensorRT-LLM builds a multimodal model's decoder without the wrapper's prefix, and looks for exact names.
  for (const auto& [module, scheme] : std::map(layers)) layers.emplace(ModuleName(module).unwrapped, scheme);
  return layers;
}

Json config_groups(const Plan& plan) {
  if (plan.schemes.size() == 1) return JsonObject{{"group_0", group_entry(plan.schemes[0], JsonArray{"Linear"})}};
  const auto layers = quantized_layers(plan);
  JsonObject groups;
  for (const Scheme& scheme : plan.schemes) {
    JsonArray targets;
    for (const auto& [module, own] : layers) {
      if (own == &scheme) targets.emplace_back(module);
    }
    groups.emplace_back("group_" + std::to_string(groups.size()), group_entry(scheme, std::move(targets)));
  }
  return groups;
}

// NVFP4 with null input_activations in config.json means weights alone, as vLLM reads it.
bool has_null_activations(const Field& entry) {
  const Field inputs = entry["config_groups"]["group_0"]["input_activations"];
  return inputs.exists() && !inputs.present();
}

void check_group_entry(const Field& weights, Declaration& declaration) {
  const Scheme& scheme = declaration.groups[0].scheme;
  const Format& format = scheme.weights;
  const bool sized = format.block > 0 && declaration.states_group_size;
  if (weights["num_bits"].integer_or(format.element.bits) == format.element.bits &&
      (!sized || weights["group_size"].integer_or(format.block) == format.block)) {
    return;
  }
  declaration.contradictions.push_back(
      {.file = weights.file(),
       .cause = "its config_groups describe other weights than its quant_algo, " + describe(scheme)});
}

std::vector<std::string> exclusions_of(const Plan& plan) {
  std::vector<std::string> entries = plan.excluded.globs;
  if (!plan.safeguards.repeats_globs_as_paths) return entries;
  for (const std::string& glob : plan.excluded.globs) {
    if (glob.ends_with('*')) entries.push_back(glob.substr(0, glob.size() - 1));
  }
  std::ranges::sort(entries);
  return entries;
}

class ModelOpt final : public Layout {
 public:
  using Layout::Layout;

  std::optional<Scheme> fit(Scheme scheme, DType /*float_type*/) const override {
    Format& weights = scheme.weights;
    if (weights.element == kInt4 && !scheme.inputs) scheme.name = weights.block > 0 ? "W4A16_AWQ" : "W4A16";
    const Scheme* known = find_scheme(scheme.name);
    if (known == nullptr) return std::nullopt;
    Scheme fitted = *known;
    if (weights.element == kInt4 && weights.block > 0) fitted.weights.block = weights.block;
    return same_grid(fitted, scheme) ? std::optional(fitted) : std::nullopt;
  }

  std::string objection(const Site& /*site*/, const MatrixSpec& linear, const Scheme& scheme) const override {
    return scheme.weights.element == kInt4 && linear.expert_rows() % 2 != 0 ? "its number of outputs is odd" : "";
  }

  bool holds(const CacheScheme& /*cache*/) const override { return true; }
  bool holds_several_schemes() const override { return true; }
  bool has_w4a16_in_rows() const override { return true; }
  bool stacks_experts() const override { return true; }

  // TensorRT-LLM requires one of each unfused layer with INT4 in groups, and of each W4A8 expert. It drops that of a
  // fused layer in the other 4-bit schemes.
  PreScale pre_scale(const Site& site, const Scheme& scheme) const override {
    const PreScale exported = first_pre_scale(site, scheme);
    const bool is_w4a8 = scheme.name == "W4A8_AWQ";
    if (exported == PreScale::kNever) return exported;
    if (site.role == Role::kExpert) return is_w4a8 && site.linears[0].stacked == 0 ? PreScale::kAlways : exported;
    if (site.linears.size() == 1) return scheme.weights.element == kInt4 ? PreScale::kAlways : exported;
    return scheme.smoothing == Smoothing::kAwq && !is_w4a8 ? PreScale::kPossible : exported;
  }

  // These are the pre-scales that ModelOpt's own export stores.
  PreScale first_pre_scale(const Site& site, const Scheme& scheme) const override {
    if (scheme.smoothing == Smoothing::kNone) return PreScale::kNever;
    if (site.role == Role::kExpert) return PreScale::kPossible;
    if (scheme.name == "W4A8_AWQ" && site.linears.size() == 1) return PreScale::kAlways;
    if (scheme.name == "W8A8_SQ_PER_CHANNEL") return PreScale::kIfSmoothed;
    return site.split == Split::kInputs || !site.absorber ? PreScale::kIfSmoothed : PreScale::kPossible;
  }

  // ModelOpt leaves out those of weight-only INT4 and of experts unless it smooths, and that is sound.
  bool requires_pre_scale(const Site& site, const Scheme& scheme, bool /*is_known_family*/) const override {
    return scheme.inputs && site.role != Role::kExpert;
  }

  std::vector<Part> parts(const LinearForm& linear) const override {
    const Format& format = linear.scheme.weights;
    const MatrixSpec& matrix = linear.matrix;
    std::vector<Part> parts{linear.codes_as_weight({.across_rows = format.element == kInt4})};
    if (format.block != 0) {
      Shape& shape = parts.emplace_back(linear.scales("weight_scale", {.transposed = matrix.stacked > 0})).tensor.shape;
      if (matrix.stacked == 0 && format.block == kWholeRow) shape.pop_back();
      if (matrix.stacked == 0 && format.block_rows > 1) shape = {shape[0], 1, shape[1], 1};
    }
    const auto add_scalar = [&](Content content, std::string_view companion) {
      parts.push_back(linear.list(content, companion, DType::kF32));
    };
    if (format.tensor_scale) add_scalar(Content::kTensorScale, format.block == 0 ? "weight_scale" : "weight_scale_2");
    if (linear.scheme.name == "W4A8_AWQ") add_scalar(Content::kWeightPeak, "weight_scale_2");
    if (linear.scheme.has_static_inputs()) add_scalar(Content::kInputScale, "input_scale");
    parts.push_back(linear.list(Content::kPreScale, "pre_quant_scale", linear.float_type, {matrix.cols}));
    parts.back().optional = !linear.pre_scaled;
    return parts;
  }

  std::array<TensorInfo, 2> cache_scales(const CacheSpec& cache, DType /*float_type*/) const override {
    return {TensorInfo{cache.keys + ".k_scale"}, TensorInfo{cache.values + ".v_scale"}};
  }

  bool recognizes(const Field& entry) const override {
    const std::string method = quant_method(entry);
    return method.empty() ? entry["quant_algo"].exists() : method.starts_with("modelopt");
  }

  void read(const Field& entry, Declaration& declaration) const override {
    declaration.exclusions = read_names(entry["exclude_modules"].or_else(entry["ignore"]));
    declaration.states_group_size = entry["group_size"].present() || is_mixed(entry);
    declaration.attempt([&] { declaration.cache = read_cache_scheme(entry); });
    const auto add = [&](const Field& settings, const std::vector<std::string>& targets) {
      declaration.attempt([&] {
        std::optional<Scheme> scheme = read_scheme(settings);
        if (!scheme) return;
        if (scheme->weights.zero_point) {
          settings["has_zero_point"].fail("ModelOpt stores no zero points", "set it to false");
        }
        if (scheme->name == "NVFP4" && has_null_activations(settings)) scheme = *find_scheme("W4A16_NVFP4");
        declaration.add({*scheme, targets});
      });
    };
    if (!is_mixed(entry)) {
      add(entry, {});
      if (!declaration.groups.empty()) check_group_entry(entry["config_groups"]["group_0"]["weights"], declaration);
      return;
    }
    declaration.says_mixed = true;
    for (const auto& [module, settings] : entry["quantized_layers"].members()) add(settings, {module});
  }

  // Both layouts store per-tensor FP8 alike, so each engine may follow the file that it prefers.
  bool is_restated_by(const Declaration& own, const Declaration& other) const override {
    return other.layout == &compressed_tensors_layout() && own.cache == nullptr && own.groups.size() == 1 &&
           own.groups[0].scheme.name == "FP8";
  }

  // vLLM and SGLang read this, and TensorRT-LLM the other file.
  Json config_entry(const Plan& plan) const override {
    if (plan.safeguards.restated) return compressed_tensors_layout().config_entry(plan);
    const Json own = describe_quantization(plan, *this);
    Json entry = JsonObject{{"config_groups", config_groups(plan)}};
    if (const Json* layers = find_member(own, "quantized_layers")) entry["quantized_layers"] = *layers;
    entry["ignore"] = *find_member(own, "exclude_modules");
    entry["quant_algo"] = *find_member(own, "quant_algo");
    if (const Json* size = find_member(own, "group_size")) entry["group_size"] = *size;
    if (plan.cache != nullptr) {
      entry["kv_cache_scheme"] = plan.cache->format == kFp8 ? format_entry(kFp8, false) : Json(plan.cache->name);
    }
    entry["producer"] = producer();
    entry["quant_method"] = "modelopt";
    return entry;
  }

  std::vector<ConfigFile> own_files(const Plan& plan) const override {
    Json settings = describe_quantization(plan, *this);
    // TensorRT-LLM refuses a scheme's name in small letters, which vLLM and tare take. It does take fp8_pb_wo.
    if (plan.safeguards.lowercase_algo) {
      settings["quant_algo"] = lower_case(plan.schemes.size() > 1 ? kMixedPrecision : plan.schemes[0].name);
    }
    const Json own = JsonObject{{"producer", producer()}, {"quantization", std::move(settings)}};
    return {{kModelOptFile, dump_json(own, 4)}};
  }

  // TensorRT-LLM takes this spelling too, and vLLM no other.
  std::string label(const Scheme& scheme) const override {
    return scheme.name == "FP8_BLOCK_SCALES" ? "fp8_pb_wo" : scheme.name;
  }
};

}  // namespace

const Layout& modelopt_layout() {
  static const ModelOpt kLayout({.name = "modelopt",
                                 .once_per_linear = "weight_scale",
                                 .companions = {"weight_scale", "weight_scale_2", "pre_quant_scale"},
                                 .telltales = {"weight_scale_2", ".pre_quant_scale"},
                                 .config_files = {kModelOptFile},
                                 .prefers_own_file = true,
                                 .recipe_files = {"quant_cfg.json"},
                                 .has_signed_scales = false,
                                 .keeps_stock_config = true});
  return kLayout;
}

Json describe_quantization(const Plan& plan, const Layout& layout) {
  const bool mixed = plan.schemes.size() > 1;
  Json entry = JsonObject{{"quant_algo", mixed ? Json(kMixedPrecision) : Json()}};
  if (plan.schemes.size() == 1) entry["quant_algo"] = layout.label(plan.schemes[0]);
  if (!plan.mix.empty()) entry["quant_algo"] = plan.mix;
  entry["kv_cache_quant_algo"] = plan.cache != nullptr ? Json(plan.cache->name) : Json();
  if (plan.schemes.size() == 1) add_details(plan.schemes[0], is_smoothed(plan, plan.schemes[0]), entry);
  entry["exclude_modules"] = exclusions_of(plan);
  if (!mixed) return entry;
  std::map<const Scheme*, bool> smoothed;
  for (const Scheme& scheme : plan.schemes) smoothed[&scheme] = is_smoothed(plan, scheme);
  JsonObject layers;
  for (const auto& [module, scheme] : quantized_layers(plan)) {
    add_details(*scheme, smoothed[scheme],
                layers.emplace_back(module, JsonObject{{"quant_algo", layout.label(*scheme)}}).second);
  }
  entry["quantized_layers"] = std::move(layers);
  return entry;
}

}  // namespace tare
