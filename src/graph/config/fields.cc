// The fields of a Pulsar2 build config, and what becomes of each.
#include "graph/config/config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "base/nearest.h"
#include "base/strings.h"
#include "graph/config/fields.h"

namespace tare {
namespace {

constexpr bool kList = true;
constexpr std::string_view kDataTypes = "DefaultDataType U8 S8 U16 S16 FP32";
// The manual names S8 and FP32, and published configs the others.
constexpr std::string_view kWeightTypes = "DefaultDataType U8 S8 U16 S16 S32 FP32";
constexpr std::string_view kColours = "AutoColorSpace GRAY BGR RGB RGBA YUYV422 UYVY422 YUV420SP YVU420SP RAW";
constexpr std::string_view kLayouts = "DefaultLayout NCHW NHWC";
constexpr std::string_view kSolved =
    "weights are rounded with error compensation, and biases corrected, with no training";
constexpr std::string_view kNoTraining = "nothing is trained";

constexpr FieldSpec hardware(std::string_view path, FieldKind kind, bool is_list = false) {
  return {path, kind, is_list, "", kHardware};
}
constexpr FieldSpec replaced(std::string_view path, FieldKind kind, std::string_view instead) {
  return {path, kind, false, "", instead};
}

constexpr auto kSpecs = std::to_array<FieldSpec>({
    {"input", kText},
    {"output_dir", kText},
    {"output_name", kText},
    {"work_dir", kText},
    {"model_type", kText, false, "ONNX QuantONNX QuantAxModel OptimizedQuantAxModel ISP"},
    {"target_hardware", kText, false, "AX650 AX620E AX620L AX615 AX637 AX8860 M76H M57", kHardware},
    {"npu_mode", kText, false, "NPU1 NPU2 NPU3 NPU4", kHardware},
    {"input_shapes", kText},
    {"onnx_opt", kObject},
    {"onnx_opt.disable_onnx_optimization", kBool},
    replaced("onnx_opt.enable_onnxsim", kBool, "constants and batch norms are folded, and dead nodes dropped"),
    {"onnx_opt.model_check", kBool},
    replaced("onnx_opt.disable_transformation_check", kBool, "rewrites are checked only by model_check"),
    replaced("onnx_opt.save_tensors_data", kBool, "samples and activations always wait on disk"),
    {"const_processors", kObject, kList},
    {"const_processors.name", kText},
    {"const_processors.data", kNumber, kList},
    {"const_processors.data_path", kText},
    {"op_processors", kObject, kList},
    {"op_processors.op_name", kText},
    {"op_processors.attrs", kAny},
    {"quant_op_processors", kObject, kList},
    {"quant_op_processors.op_name", kText},
    {"quant_op_processors.attrs", kAny},
    {"debug", kObject},
    {"debug.dump_frontend_graph", kBool},
    {"quant", kObject},
    {"quant.calibration_method", kText, false, "MinMax Percentile MSE KL"},
    {"quant.precision_analysis", kBool},
    {"quant.precision_analysis_method", kText, false, "PerLayer EndToEnd"},
    {"quant.precision_analysis_mode", kText, false, "Reference NPUBackend", kHardware},
    {"quant.input_sample_dir", kText},
    {"quant.highest_mix_precision", kBool},
    {"quant.conv_bias_data_type", kText, false, "S32 FP32"},
    {"quant.ln_scale_data_type", kText, false, "FP32 S32 U32", "a LayerNormalization's scale stays FP32"},
    replaced("quant.refine_weight_threshold", kNumber, "no weight is changed for being small"),
    {"quant.enable_smooth_quant", kBool},
    replaced("quant.smooth_quant_threshold", kNumber, "every MatMul and Gemm whose input allows it is smoothed"),
    {"quant.smooth_quant_strength", kNumber},
    replaced("quant.enable_easy_quant", kBool,
             "the scales of weights and activations are searched for the least squared error"),
    replaced("quant.enable_adaround", kBool, kSolved),
    replaced("quant.enable_brecq", kBool, kSolved),
    replaced("quant.enable_lsq", kBool, kSolved),
    replaced("quant.finetune_epochs", kInteger, kNoTraining),
    replaced("quant.finetune_block_size", kInteger, kNoTraining),
    replaced("quant.finetune_batch_size", kInteger, kNoTraining),
    replaced("quant.finetune_lr", kNumber, kNoTraining),
    hardware("quant.transformer_opt_level", kInteger),
    replaced("quant.disable_auto_refine_scale", kBool,
             "a weight's scale is widened only where its bias would overflow S32"),
    {"quant.disable_quant_optimization", kBool},
    replaced("quant.check", kInteger, "the report lists the nodes that stay FP32"),
    {"quant.device", kText, false, "cpu cuda:0 cuda:1 cuda:2 cuda:3 cuda:4 cuda:5 cuda:6 cuda:7",
     "calibration runs on the CPU"},
    {"quant.input_configs", kObject, kList},
    {"quant.input_configs.tensor_name", kText},
    {"quant.input_configs.calibration_dataset", kText},
    {"quant.input_configs.calibration_size", kInteger},
    {"quant.input_configs.calibration_mean", kNumber, kList},
    {"quant.input_configs.calibration_std", kNumber, kList},
    {"quant.input_configs.calibration_format", kText, false, "Image Numpy Binary NumpyObject"},
    {"quant.layer_configs", kObject, kList},
    {"quant.layer_configs.layer_name", kText},
    {"quant.layer_configs.layer_names", kText, kList},
    {"quant.layer_configs.op_type", kText},
    {"quant.layer_configs.op_types", kText, kList},
    {"quant.layer_configs.start_tensor_names", kText, kList},
    {"quant.layer_configs.end_tensor_names", kText, kList},
    {"quant.layer_configs.data_type", kText, false, kDataTypes},
    {"quant.layer_configs.weight_data_type", kText, false, kWeightTypes},
    {"quant.layer_configs.output_data_type", kText, false, kDataTypes},
    {"input_processors", kObject, kList},
    {"input_processors.tensor_name", kText},
    {"input_processors.tensor_format", kText, false, "AutoColorSpace BGR RGB GRAY"},
    {"input_processors.src_format", kText, false, kColours},
    {"input_processors.tensor_layout", kText, false, kLayouts},
    {"input_processors.src_layout", kText, false, kLayouts},
    {"input_processors.src_dtype", kText, false, "DefaultDataType U8 S8 U16 S16 U32 S32 U64 S64 FP16 FP32"},
    {"input_processors.scale", kNumber},
    {"input_processors.zeropoint", kInteger},
    {"input_processors.mean", kNumber, kList},
    {"input_processors.std", kNumber, kList},
    {"input_processors.csc_mode", kText, false, "NoCSC Matrix FullRange LimitedRange"},
    {"input_processors.csc_mat", kNumber, kList},
    {"input_processors.padding", kInteger, kList},
    {"input_processors.slicing", kInteger, kList},
    {"input_processors.padding_mode", kText, false, "constant"},
    {"input_processors.padding_constant_value", kNumber},
    hardware("input_processors.src_extra_shapes", kAny, kList),
    {"output_processors", kObject, kList},
    {"output_processors.tensor_name", kText},
    {"output_processors.dst_perm", kInteger, kList},
    {"output_processors.output_dtype", kText, false, "DefaultDataType FP32 U8"},
    {"output_processors.tensor_layout", kText, false, kLayouts, "only dst_perm moves an output's axes"},
    {"compiler", kObject},
    {"compiler.check", kInteger},
    {"compiler.check_rtol", kNumber},
    {"compiler.check_atol", kNumber},
    {"compiler.check_cosine_simularity", kNumber},
    {"compiler.check_mode", kText, false, "CheckOutput CheckPerLayer", "the model's outputs are compared"},
    {"compiler.check_tensor_black_list", kText, kList},
    {"compiler.input_sample_dir", kText},
    hardware("compiler.static_batch_sizes", kInteger, kList),
    hardware("compiler.max_dynamic_batch_size", kInteger),
    hardware("compiler.ddr_bw_limit", kNumber),
    hardware("compiler.disable_ir_fix", kBool),
    hardware("compiler.npu_perf", kBool),
    hardware("compiler.enable_slice_mode", kBool),
    hardware("compiler.enable_tile_mode", kBool),
    hardware("compiler.enable_data_soft_compression", kBool),
    hardware("compiler.compiler_group_patterns", kAny, kList),
    hardware("compiler.sub_configs", kAny, kList),
});

const FieldSpec* find_spec(std::string_view path) {
  const auto* found = std::ranges::find(kSpecs, path, &FieldSpec::path);
  return found != kSpecs.end() ? found : nullptr;
}

// Protobuf's JSON also takes lowerCamelCase.
std::string snake_case(std::string_view key) {
  std::string name;
  for (const char c : key) name += c >= 'A' && c <= 'Z' ? "_" + lower_case({&c, 1}) : std::string(1, c);
  return name;
}

[[noreturn]] void refuse_key(const Field& field, const std::string& prefix, const std::string& key) {
  std::vector<std::string> siblings;
  for (const FieldSpec& spec : kSpecs) {
    const std::string_view leaf = spec.path.substr(std::min(prefix.size(), spec.path.size()));
    if (spec.path.starts_with(prefix) && leaf.find('.') == std::string_view::npos) siblings.emplace_back(leaf);
  }
  const auto* elsewhere =
      std::ranges::find_if(kSpecs, [&](const FieldSpec& spec) { return spec.path.ends_with("." + key); });
  field.fail("there is no such field", elsewhere != kSpecs.end() ? fmt::format("did you mean {}?", elsewhere->path)
                                                                 : suggest(key, siblings, "remove it"));
}

Json read_choice(const Field& field, const FieldSpec& spec) {
  std::vector<std::string> choices;
  for (const std::string_view choice : split(spec.choices, ' ')) {
    if (lower_case(choice) == lower_case(field.string())) return choice;
    choices.emplace_back(choice);
  }
  field.fail(fmt::format("\"{}\" is not one of {}", field.string(), comma_list(choices)),
             suggest(field.string(), choices, "choose one of them"));
}

Json read_object(const Field& field, const std::string& prefix);

Json read_item(const Field& field, const FieldSpec& spec) {
  if (spec.kind == kAny) return field.json();
  if (spec.kind == kObject) return read_object(field, std::string(spec.path) + ".");
  if (spec.kind == kText && field.json().is_number_integer() && spec.choices.empty()) return dump_json(field.json());
  if (spec.kind == kText) return spec.choices.empty() ? Json(field.string()) : read_choice(field, spec);
  const std::string* quoted = field.json().get_ptr<const std::string*>();
  const std::string text = quoted != nullptr ? lower_case(*quoted) : dump_json(field.json());
  if (spec.kind == kBool) {
    if (text != "true" && text != "1" && text != "false" && text != "0") field.fail_type("true or false");
    return text == "true" || text == "1";
  }
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (quoted == nullptr) value = field.number();
  if ((quoted != nullptr && (error != std::errc() || *end != '\0')) || !std::isfinite(value))
    field.fail_type("a number");
  if (spec.kind == kNumber) return value;
  if (value != std::trunc(value) || std::abs(value) > INT32_MAX) field.fail_type("a whole number");
  return static_cast<int64_t>(value);
}

Json read_value(const Field& field, const FieldSpec& spec) {
  if (!spec.is_list) return read_item(field, spec);
  const bool is_lone = !field.json().is_array();
  return mapped(is_lone ? std::vector{field} : field.items(), [&](const Field& item) { return read_item(item, spec); });
}

Json read_object(const Field& field, const std::string& prefix) {
  Json object = JsonObject();
  for (const auto& [key, member] : field.members()) {
    const std::string name = snake_case(key);
    const FieldSpec* spec = key.find('.') == std::string::npos ? find_spec(prefix + name) : nullptr;
    if (spec == nullptr) refuse_key(member, prefix, key);
    if (find_member(object, name) != nullptr) member.fail("it is given twice", "keep one");
    if (member.present()) object[name] = read_value(member, *spec);
  }
  return object;
}

bool has_flag(const FieldSpec& spec) {
  const FieldSpec* parent = find_spec(spec.path.substr(0, spec.path.find('.')));
  return spec.kind < kObject && !parent->is_list && std::ranges::count(spec.path, '.') <= 1;
}

void apply_setting(Json& config, std::string_view setting) {
  const std::string path(setting.substr(0, setting.find('=')));
  const std::string_view text = setting.substr(std::min(path.size() + 1, setting.size()));
  const FieldSpec* spec = find_spec(path);
  Json value = spec != nullptr && spec->kind == kBool && path == setting ? "true" : text;
  if (spec != nullptr && spec->is_list) value = split(text, ' ');
  const Field field(value, "", "--" + path);
  if (spec == nullptr || !has_flag(*spec)) {
    std::vector<std::string> flags{"--config", "--method", "--steps", "--target-cosine", "--overwrite"};
    for (const FieldSpec& other : kSpecs) {
      if (has_flag(other)) flags.push_back(fmt::format("--{}", other.path));
    }
    field.fail("there is no such flag", suggest("--" + path, flags, "see `tare build --help`"));
  }
  if (text.empty() && spec->kind != kBool && path != "work_dir") field.fail("it has no value", "give one");
  value = read_value(field, *spec);
  const size_t dot = path.find('.');
  if (dot == std::string::npos) {
    config[path] = value;
    return;
  }
  const Json* old = find_member(config, path.substr(0, dot));
  Json section = old != nullptr ? *old : JsonObject();
  section[path.substr(dot + 1)] = value;
  config[path.substr(0, dot)] = section;
}

void add_notes(const Json& value, const std::string& prefix, FieldNotes& notes, std::set<std::string>& seen) {
  if (const auto* items = value.get_ptr<const JsonArray*>()) {
    for (const Json& item : *items) add_notes(item, prefix, notes, seen);
    return;
  }
  // With these values, what tare does is what is asked for.
  const std::set<std::string> met{"false", "0", "-1.0", "\"cpu\"", "\"FP32\"", "\"CheckOutput\"", "\"DefaultLayout\""};
  for (const auto& [key, member] : value.get_ref<const JsonObject&>()) {
    const std::string path = prefix + key;
    const FieldSpec& spec = *find_spec(path);
    if (spec.kind == kObject) add_notes(member, path + ".", notes, seen);
    if (spec.instead == kHardware) {
      if (seen.insert(path).second) notes.hardware.push_back(path);
    } else if (!spec.instead.empty() && !met.contains(dump_json(member)) && seen.insert(path).second) {
      notes.replaced.emplace_back(path, spec.instead);
    }
  }
}

}  // namespace

std::span<const FieldSpec> field_specs() { return kSpecs; }

Json normalize_config(const Field& config, const std::vector<std::string>& settings) {
  Json normalized = read_object(config, "");
  for (const std::string& setting : settings) apply_setting(normalized, setting);
  return normalized;
}

FieldNotes notes_on(const Json& normalized) {
  FieldNotes notes;
  std::set<std::string> seen;
  add_notes(normalized, "", notes, seen);
  return notes;
}

}  // namespace tare
