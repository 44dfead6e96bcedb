#include "graph/onnx/opsets.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/strings.h"

namespace tare {
namespace {

Tensor scalar(float value) { return Tensor::floats({}, {value}); }

// One node while it is rewritten, with the nodes that it comes to need.
struct Edit {
  OnnxModel& model;
  Namer& namer;
  int64_t target;
  Node node;
  std::vector<Node> before = {};
  std::vector<Node> after = {};

  // Removes an attribute, and returns its value.
  template <class T>
  std::optional<T> take(const std::string& name) {
    const auto found = node.attributes.extract(name);
    const T* value = found ? std::get_if<T>(&found.mapped()) : nullptr;
    return value != nullptr ? std::optional(*value) : std::nullopt;
  }
  std::string constant(Tensor value) { return namer.add(model, node.name + "_constant", std::move(value)); }
  void set_input(size_t index, Tensor value) {
    node.inputs.resize(std::max(node.inputs.size(), index + 1));
    node.inputs[index] = constant(std::move(value));
  }
  void list_to_input(const std::string& name, size_t index) {
    const Integers values = take<Integers>(name).value_or(Integers());
    if (!values.empty()) set_input(index, Tensor::list(values));
  }
  // Adds a node before this one, and returns its output.
  std::string prepend(const std::string& op, std::vector<std::string> inputs, Attributes attributes = {}) {
    const std::string name = namer.fresh(node.name + "_" + op);
    before.push_back({op, std::move(inputs), {namer.fresh(name + "_output")}, std::move(attributes), name});
    return before.back().outputs[0];
  }
};

void drop_spatial(Edit& edit) {
  if (edit.node.get<int64_t>("spatial", 1) == 1) edit.node.attributes.erase("spatial");
}

void move_scales(Edit& edit) {
  if (const auto scales = edit.take<std::vector<float>>("scales"))
    edit.set_input(1, Tensor::floats({std::ssize(*scales)}, *scales));
}

void move_bounds(Edit& edit) {
  edit.list_to_input("starts", 1);
  edit.list_to_input("ends", 2);
  edit.list_to_input("axes", 3);
}

void move_count(Edit& edit) { edit.set_input(1, Tensor::list({edit.take<int64_t>("k").value_or(0)})); }

void move_limits(Edit& edit) {
  using Limits = std::numeric_limits<float>;
  edit.set_input(1, scalar(edit.take<float>("min").value_or(Limits::lowest())));
  edit.set_input(2, scalar(edit.take<float>("max").value_or(Limits::max())));
}

void move_pads(Edit& edit) {
  edit.list_to_input("pads", 1);
  if (const float fill = edit.take<float>("value").value_or(0); fill != 0) edit.set_input(2, scalar(fill));
}

// Before opset 11, coordinates were asymmetric. ONNX Runtime took the nearest pixel by the floor along an axis that
// grows, and by the ceiling along one that shrinks, so scales that may do both need two Resize nodes.
void keep_coordinates(Edit& edit) {
  Node& node = edit.node;
  const std::string scales = node.input(1);
  const Tensor* known = edit.model.float_constant(scales);
  const auto any = [&](auto holds) { return known == nullptr || std::ranges::any_of(known->values(), holds); };
  const bool grows = any([](float scale) { return scale > 1; });
  const bool shrinks = node.op == "Resize" && any([](float scale) { return scale < 1; });
  node.op = "Resize";
  node.inputs = {node.input(0), "", scales};
  node.attributes["coordinate_transformation_mode"] = "asymmetric";
  if (node.get<std::string>("mode", "nearest") != "nearest") return;
  node.attributes["nearest_mode"] = shrinks ? "ceil" : "floor";
  if (!grows || !shrinks) return;
  const std::string one = edit.constant(scalar(1));
  node.inputs[0] = edit.prepend("Resize", {node.inputs[0], "", edit.prepend("Min", {scales, one})}, node.attributes);
  node.inputs[2] = edit.prepend("Max", {scales, one});
  node.attributes["nearest_mode"] = "floor";
}

// Without training_mode, which came with that input, the ratio has no effect.
void drop_ratio(Edit& edit) { edit.node.attributes.erase("ratio"); }

void move_axes(Edit& edit) { edit.list_to_input("axes", 1); }

// Before opset 13, Softmax and its kin treated all axes from `axis` on as one.
void flatten_around(Edit& edit) {
  Node& node = edit.node;
  const int64_t axis = edit.take<int64_t>("axis").value_or(1);
  node.attributes["axis"] = int64_t{-1};
  if (axis == -1) return;
  const std::string shape = edit.prepend("Shape", {node.input(0)});
  node.inputs = {edit.prepend("Flatten", {node.input(0)}, {{"axis", axis}})};
  const std::string flat = edit.namer.fresh(node.outputs[0] + "_flat");
  edit.after.push_back({"Reshape", {flat, shape}, node.outputs, {}, edit.namer.fresh(node.name + "_Reshape")});
  if (edit.target >= 14) edit.after.back().attributes["allowzero"] = int64_t{1};
  node.outputs = {flat};
}

void keep_box_corners(Edit& edit) { edit.node.attributes["coordinate_transformation_mode"] = "output_half_pixel"; }

void count_outputs(Edit& edit) {
  if (!edit.node.input(1).empty()) return;
  edit.node.inputs.resize(1);
  edit.node.attributes["num_outputs"] = std::ssize(edit.node.outputs);
}

void move_signal_axis(Edit& edit) {
  edit.set_input(2, Tensor::of(ElementType::kS64, {}, Integers{edit.take<int64_t>("axis").value_or(1)}));
}

void rename_mode(Edit& edit) {
  const std::string mode = edit.take<std::string>("mode").value_or("bilinear");
  edit.node.attributes["mode"] = mode.starts_with("bi") ? mode.substr(2) : mode;
}

// Before opset 21, the scale and the bias were per group, not per channel.
void repeat_per_channel(Edit& edit) {
  const std::string channels =
      edit.prepend("Shape", {edit.node.input(0)}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  const std::string groups = edit.constant(Tensor::list({edit.node.get<int64_t>("num_groups", 1)}));
  const std::string repeats = edit.prepend("Div", {channels, groups});
  for (size_t i = 1; i < edit.node.inputs.size(); ++i) {
    const std::string column = edit.prepend("Unsqueeze", {edit.node.inputs[i], edit.constant(Tensor::list({1}))});
    edit.node.inputs[i] = edit.prepend("Reshape", {edit.prepend("Expand", {column, repeats}), channels});
  }
}

struct Change {
  int64_t opset;  // This is the first opset with the new form.
  std::string_view ops;
  void (*apply)(Edit&);
};

// Every other operator means the same in opset 21 as in opset 7, or in the opset that introduced it.
constexpr auto kChanges = std::to_array<Change>({
    {9, "BatchNormalization", drop_spatial},
    {9, "Upsample", move_scales},
    {10, "Slice", move_bounds},
    {10, "TopK", move_count},
    {11, "Clip", move_limits},
    {11, "Pad", move_pads},
    {11, "Resize Upsample", keep_coordinates},
    {11, "Scatter", [](Edit& edit) { edit.node.op = "ScatterElements"; }},
    {12, "Dropout", drop_ratio},
    {13, "ReduceSum Squeeze Unsqueeze", move_axes},
    {13, "Split", [](Edit& edit) { edit.list_to_input("split", 1); }},
    {13, "Softmax LogSoftmax Hardmax", flatten_around},
    {16, "RoiAlign", keep_box_corners},
    {18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare",
     move_axes},
    {18, "Split", count_outputs},
    {20, "DFT", move_signal_axis},
    {20, "GridSample", rename_mode},
    {21, "GroupNormalization", repeat_per_channel},
});

}  // namespace

void upgrade_opset(OnnxModel& model, int64_t opset) {
  Namer namer(model);
  const int64_t from = model.opset();
  for_each_graph(model.graph, [&](Graph& graph) {
    std::vector<Node> nodes;
    for (Node& node : graph.nodes) {
      Edit edit{model, namer, opset, std::move(node)};
      for (const Change& change : kChanges) {
        if (change.opset <= from || change.opset > opset) continue;
        if (edit.node.domain.empty() && contains(split(change.ops, ' '), edit.node.op)) change.apply(edit);
      }
      std::ranges::move(edit.before, std::back_inserter(nodes));
      nodes.push_back(std::move(edit.node));
      std::ranges::move(edit.after, std::back_inserter(nodes));
    }
    graph.nodes = std::move(nodes);
  });
  model.opsets[""] = opset;
}

}  // namespace tare
