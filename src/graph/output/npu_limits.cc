#include "graph/output/npu_limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "graph/onnx/operators.h"

namespace tare {
namespace {

// Every chip has these. Pulsar2 takes Q and DQ nodes as scales, and drops a Dropout.
constexpr std::string_view kEverywhere =
    "Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Conv ConvTranspose DepthToSpace "
    "DequantizeLinear Div Dropout Elu Equal Erf Exp Expand Flatten Gather Gelu Gemm GlobalAveragePool GlobalMaxPool "
    "Greater GreaterOrEqual HardSigmoid HardSwish Identity InstanceNormalization LSTM LayerNormalization LeakyRelu "
    "Less LessOrEqual LpNormalization MatMul Max MaxPool Min Mish Mul PRelu Pad Pow QuantizeLinear ReduceL2 ReduceMax "
    "ReduceMean Relu Reshape Resize Sigmoid Sin Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Swish Tanh "
    "TopK Transpose Unsqueeze";
constexpr std::string_view kOn620 = "ConstantOfShape GridSample ReduceSum Where";
constexpr std::string_view kOn650 =
    "And Cos Floor GatherElements GatherND GroupNormalization LogSoftmax Not RMSNormalization ReduceMin RoiAlign "
    "RotaryEmbedding Round ScatterElements ScatterND Tile Xor";

struct Chip {
  std::string_view name;
  std::array<std::string_view, 3> more_operators;
  bool has_crd = false;  // This is DepthToSpace's second mode.

  bool runs(const Node& node) const {
    const auto lists = [&](std::string_view ops) { return contains(split(ops, ' '), node.op); };
    return lists(kEverywhere) || std::ranges::any_of(more_operators, lists);
  }
};

// The manual has no list for the AX620L and the AX8860.
constexpr auto kChips = std::to_array<Chip>({{"AX650", {kOn620, kOn650}},
                                             {"M76H", {kOn620, kOn650}},
                                             {"AX620E", {kOn620}},
                                             {"AX615", {"Neg"}},
                                             {"AX637", {kOn620, kOn650, "CumSum Neg"}, true},
                                             {"M57", {kOn620, kOn650, "CumSum Neg"}, true}});

// Returns the setting of the node that the manual forbids, or "". Resize's nearest_mode is left out, since the manual's
// own example, YOLOv5, has one that it forbids.
std::string_view forbidden_setting(const OnnxModel& model, const Node& node, const Chip& chip, int64_t rank) {
  const auto number = [&](const char* name, int64_t usual = 0) { return node.get(name, usual); };
  const auto text = [&](const char* name, const char* usual) { return node.get<std::string>(name, usual); };
  const auto exceeds = [&](const char* name, int64_t most) {
    return std::ranges::any_of(node.get<Integers>(name, {}), [&](int64_t own) { return own > most; });
  };
  const auto has = [&](const char* name) { return node.attributes.contains(name); };
  const Tensor* second = model.constant(node.input(1));
  const bool is_inner_axis = rank > 0 && number("axis", -1) != -1 && number("axis") != rank - 1;
  const std::initializer_list<std::pair<bool, std::string_view>> rules{
      {text("auto_pad", "NOTSET") != "NOTSET", "auto_pad"},
      {number("select_last_index") != 0, "select_last_index"},
      {number("noop_with_empty_axes") != 0, "noop_with_empty_axes"},
      {number("storage_order") != 0, "storage_order"},
      {node.is_any({"ConvTranspose", "MaxPool"}) && exceeds("dilations", 1), "dilations"},
      {node.is("ConvTranspose") && has("output_shape"), "output_shape"},
      {node.is("AveragePool") && exceeds("pads", 0) && number("count_include_pad") == 0, "count_include_pad 0"},
      {node.is("CumSum") && number("exclusive") + number("reverse") != 0, "exclusive or reverse"},
      {node.is("DepthToSpace") && !chip.has_crd && text("mode", "DCR") != "DCR", "mode CRD"},
      {node.is("Gemm") && (node.get("alpha", 1.0F) != 1 || node.get("beta", 1.0F) != 1), "alpha or beta"},
      {node.is_any({"LayerNormalization", "LpNormalization"}) && is_inner_axis, "an axis other than the last"},
      {node.is("LSTM") && (has("activations") || has("clip") || number("input_forget") + number("layout") != 0),
       "activations, clip, input_forget or layout"},
      {node.is("LSTM") && !(node.input(4).empty() && node.input(7).empty()), "sequence_lens or P"},
      {node.is("Pad") && text("mode", "constant") != "constant", "a mode other than constant"},
      {node.is("Pad") && !node.input(3).empty(), "axes"},
      {node.is("Pow") && (second == nullptr || second->size() != 1), "an exponent that is not one constant"},
      {node.is("Resize") && text("mode", "nearest") == "cubic", "mode cubic"},
      {node.is("RoiAlign") && number("sampling_ratio") == 0, "sampling_ratio 0"}};
  const auto* broken = std::ranges::find(rules, true, &std::pair<bool, std::string_view>::first);
  return broken != rules.end() ? broken->second : "";
}

// Data movement takes the type of what follows it, whatever a rule says.
std::string forbidden_type(const GraphLayer& layer, const Precision& asked, bool has_weights) {
  const Node& first = *layer.nodes[0];
  if (asked.data == ElementType::kF32 && !npu_takes_floats(layer) && kind_of(first) != OpKind::kDataMovement &&
      kind_of(first) != OpKind::kOther)
    return "data_type FP32";
  if (has_weights && asked.weights != ElementType::kS8 && asked.weights != ElementType::kF32)
    return "weight_data_type " + element_name(asked.weights);
  return "";
}

}  // namespace

NpuLimits npu_limits(const BuildConfig& config, const Structure& structure, const Placement* placement,
                     const std::unordered_map<std::string, Shape>& shapes) {
  NpuLimits limits{config.root["target_hardware"].string_or("AX650")};
  const auto* chip = std::ranges::find(kChips, limits.chip, &Chip::name);
  // The compiler knows all shapes, and so folds whatever does not depend on the values of an input.
  std::unordered_set<std::string> varying;
  for (const Port& port : structure.model.graph.inputs) varying.insert(port.name);
  const auto varies = [&](const std::string& name) { return !name.empty() && varying.contains(name); };
  for (const Node& node : structure.model.graph.nodes) {
    const bool reads_values = std::ranges::any_of(node.inputs, varies) || std::ranges::any_of(node.captures(), varies);
    if (!reads_values || node.is_any({"Shape", "Size"})) continue;
    varying.insert(node.outputs.begin(), node.outputs.end());
    const auto add = [&](std::string_view setting) {
      if (!setting.empty()) limits.breaches[fmt::format("{} with {}", node.op, setting)].push_back(node.name);
    };
    const GraphLayer& layer = structure.layers()[structure.layer_of(node)];
    if (placement != nullptr && layer.nodes[0] == &node)
      add(forbidden_type(layer, placement->precision_of(node), as_weighted(structure.model, node).has_value()));
    if (chip == kChips.end()) continue;
    if (!chip->runs(node)) limits.breaches[node.op].push_back(node.name);
    add(forbidden_setting(structure.model, node, *chip, std::ssize(find_or(shapes, node.outputs[0], {}))));
  }
  for (const Field& processor : items_of(config.root["input_processors"])) {
    const std::string formats = processor["src_format"].string_or("") + processor["tensor_format"].string_or("");
    if (formats == "RGBBGR" || formats == "BGRRGB")
      limits.breaches["a swap of RGB and BGR"].push_back(processor["tensor_name"].string());
  }
  return limits;
}

}  // namespace tare
