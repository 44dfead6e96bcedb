#include "graph/onnx/operators.h"

#include "base/strings.h"

namespace tare {
namespace {

struct Traits {
  OpKind kind = OpKind::kOther;
  uint64_t data_inputs = 0;  // There is one bit per input. The last bit stands for all later inputs.
};

const std::map<std::string, Traits>& table() {
  static const std::map<std::string, Traits> kTable = [] {
    std::map<std::string, Traits> rows;
    const auto add = [&](OpKind kind, uint64_t data_inputs, std::string_view ops) {
      for (const std::string_view op : split(ops, ' ')) rows.emplace(op, Traits{kind, data_inputs});
    };
    add(OpKind::kMatrixProduct, 0b11, "Conv ConvTranspose Gemm MatMul Einsum");
    add(OpKind::kDataMovement, 0b1,
        "DepthToSpace Expand Flatten Gather GatherElements GatherND GlobalMaxPool Identity MaxPool Reshape Slice "
        "SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Dropout");
    add(OpKind::kDataMovement, ~uint64_t{0}, "Concat");
    add(OpKind::kDataMovement, 0b101, "ScatterND ScatterElements");
    add(OpKind::kArithmetic, ~uint64_t{0}, "Add Div Max Mean Min Mul Sub Sum");
    add(OpKind::kArithmetic, 0b110, "Where");
    add(OpKind::kArithmetic, 0b1,
        "Abs AveragePool BatchNormalization Celu Clip Cos CumSum Elu Erf Exp Gelu GlobalAveragePool GridSample "
        "GroupNormalization HardSigmoid HardSwish InstanceNormalization LRN LayerNormalization LeakyRelu Log "
        "LogSoftmax LpNormalization Mish Neg PRelu Pad Pow RMSNormalization ReduceL1 ReduceL2 ReduceMax ReduceMean "
        "ReduceMin Reciprocal ReduceSum Relu Resize Selu Sigmoid Sin Softmax Softplus Sqrt Swish Tanh");
    return rows;
  }();
  return kTable;
}

Traits traits_of(const Node& node) { return node.domain.empty() ? find_or(table(), node.op, {}) : Traits(); }

}  // namespace

OpKind kind_of(const Node& node) {
  if (node.is("Resize") && node.get<std::string>("mode", "nearest") == "nearest") return OpKind::kDataMovement;
  if (node.is("Pad") && node.input(2).empty()) return OpKind::kDataMovement;
  if (node.is("Dropout") && !node.input(2).empty()) return OpKind::kOther;  // In training, it scales what it keeps.
  if (node.get<std::string>("reduction", "none") != "none") return OpKind::kOther;
  return traits_of(node).kind;
}

bool is_data_input(const Node& node, size_t input) {
  return ((traits_of(node).data_inputs >> std::min<size_t>(input, 63)) & 1) != 0;
}

bool gathers_inputs(const Node& node) { return node.is("Concat") || node.op.starts_with("Scatter"); }

bool rounds_constants(const Node& node) {
  return kind_of(node) != OpKind::kArithmetic || node.is("Add") || node.is("Sub") || node.is("Mul");
}

bool only_inspects(const Node& node) {
  return node.is_any({"Shape", "Size", "Cast", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN",
                      "IsInf", "ArgMax", "ArgMin", "NonZero"});
}

std::vector<std::string> quantizable_op_types() {
  std::vector<std::string> names{"FullyConnected", "Silu"};
  for (const auto& [name, traits] : table()) names.push_back(name);
  return names;
}

}  // namespace tare
