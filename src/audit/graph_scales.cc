// Finds the faults of a quantized ONNX model that show without its source.
#include "audit/graph_checks.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "graph/onnx/operators.h"
#include "graph/quantize/stored_constant.h"

namespace tare {
namespace {

// Returns the inputs of the node that are scales.
std::vector<size_t> scale_inputs(const Node& node) {
  if (node.is_any({"QLinearConv", "QLinearMatMul"})) return {1, 4, 6};
  if (node.op == "QGemm") return {1, 4, 7};
  if (node.op == "MatMulNBits") return {2};
  if (node.op == "QuantizeLinear" || node.op == "DequantizeLinear") return {1};
  return {};
}

class QdqAudit {
 public:
  QdqAudit(GraphWeights& graph, Findings& findings) : graph_(graph), findings_(findings) {}

  void visit(const Node& node) {
    for (const size_t input : scale_inputs(node)) check_scales(node, node.input(input));
    if (node.op == "DequantizeLinear") check_pair(node);
    if (node.is_any({"Softmax", "LogSoftmax"})) check_scores(node);
    const std::optional<QuantizedLinear> linear = graph_.linear_of(node);
    if (!linear) return;
    ++linears;
    const ValueRange extent = extent_of(linear->weights.values());
    if (extent.has_nan || std::isinf(extent.low) || std::isinf(extent.high))
      error(node, "its weights decode to NaN or infinity");
    if (linear->weights.size() > 1 && extent.low == 0 && extent.high == 0)
      findings_.warning(graph_.model.file, node.name, "its weights all decode to 0");
    if (linear->codes.type == ElementType::kNone) return;
    const std::optional<WeightedNode> codes = linear->view(linear->codes);
    if (!codes) return;
    if (linear->codes.type == ElementType::kS8 && can_saturate(*codes)) saturating.push_back(node.name);
    if (const Node* decoder = graph_.decoder_of(node.input(1))) check_fused(node, *decoder, *codes);
  }

  int64_t linears = 0;
  std::vector<std::string> saturating;

 private:
  void error(const Node& node, const std::string& message) { findings_.error(graph_.model.file, node.name, message); }

  // It is empty for a tensor that is computed at run time.
  std::vector<float> numbers_of(const std::string& name) {
    const Tensor value = as_f32(graph_.value_of(name).value_or(Tensor()));
    return {value.values().begin(), value.values().end()};
  }

  // Weights in blocks may have negative scales, and a scale of 0 for a block of zeros.
  void check_scales(const Node& node, const std::string& name) {
    const bool in_blocks = node.op == "MatMulNBits" || node.get<int64_t>("block_size", 0) > 0;
    for (const float scale : numbers_of(name)) {
      if (!std::isfinite(scale) || (scale <= 0 && !in_blocks))
        return error(node, fmt::format("its scale \"{}\" holds {}", name, scale));
      if (scale > 1e15F) {
        return findings_.warning(graph_.model.file, node.name,
                                 fmt::format("its scale is {:.3g}, as if a mask had been calibrated", scale));
      }
    }
  }

  void check_pair(const Node& decoder) {
    const Tensor* stored = graph_.model.constant(decoder.input(0));
    // This fails if the scales do not fit the codes.
    if (stored != nullptr) graph_.value_of(decoder.outputs[0]);
    const auto is_clipped = [](int32_t code) { return code == INT32_MAX || code <= -INT32_MAX; };
    if (stored != nullptr && stored->type == ElementType::kS32 &&
        std::ranges::any_of(stored->values<int32_t>(), is_clipped))
      error(decoder, "its codes reach the limits of S32, so the bias was clipped");
    const Node* encoder = graph_.links.producer(decoder.input(0));
    if (encoder == nullptr || encoder->op != "QuantizeLinear") return;
    for (const size_t input : {1, 2}) {
      std::vector<float> first = numbers_of(encoder->input(input));
      std::vector<float> second = numbers_of(decoder.input(input));
      if (encoder->input(input).empty()) first.resize(second.size());
      if (decoder.input(input).empty()) second.resize(first.size());
      if (!first.empty() && !second.empty() && !are_close(first, second, 1))
        error(decoder, fmt::format("its {} is not that of {}", input == 1 ? "scale" : "zero point", encoder->name));
    }
  }

  // A step of 4 is a factor of 55 between two probabilities.
  void check_scores(const Node& softmax) {
    const Node* decoder = graph_.decoder_of(softmax.input(0));
    const std::vector<float> scale = numbers_of(decoder != nullptr ? decoder->input(1) : "");
    if (scale.size() == 1 && scale[0] > 4)
      error(softmax,
            fmt::format("its input has steps of {:.3g}, which wipe out the scores; is a mask in its range?", scale[0]));
  }

  // An integer kernel takes one scale for each output channel, and adds the bias's codes to its sums as they are.
  void check_fused(const Node& node, const Node& decoder, const WeightedNode& codes) {
    std::vector<float> scales = numbers_of(decoder.input(1));
    const int64_t axis = (decoder.get<int64_t>("axis", 1) + codes.weights.rank()) % codes.weights.rank();
    if (scales.size() > 1 && decoder.get<int64_t>("block_size", 0) == 0 && axis != codes.axis) {
      return error(node, fmt::format("its weights have a scale for each index of axis {}, but its output channels are "
                                     "axis {}; an integer kernel fails, or takes the wrong scales",
                                     axis, codes.axis));
    }
    const Node* bias = graph_.decoder_of(node.input(2));
    const Tensor* bias_codes = bias != nullptr ? graph_.model.constant(bias->input(0)) : nullptr;
    const std::vector<float> data = numbers_of(graph_.decoder_of(node.input(0))->input(1));
    if (bias_codes == nullptr || bias_codes->type != ElementType::kS32 || data.size() != 1 ||
        !codes.has_plain_outputs())
      return;
    if (!are_close(numbers_of(bias->input(1)), scales, data[0]))
      error(node, "its bias's scale is not the product of its input's and its weights'");
  }

  // A lone value stands for a list of its like. The tolerance allows for scales in FP16.
  static bool are_close(const std::vector<float>& got, const std::vector<float>& wanted, float factor) {
    if (got.empty() || wanted.empty()) return true;
    for (size_t i = 0; i < std::max(got.size(), wanted.size()); ++i) {
      const float value = wanted[i % wanted.size()] * factor;
      if (std::abs(got[i % got.size()] - value) > 0.002F * std::abs(value)) return false;
    }
    return true;
  }

  GraphWeights& graph_;
  Findings& findings_;
};

}  // namespace

void audit_qdq(GraphWeights& graph, Findings& findings, const ProgressSink& sink) {
  const std::string& file = graph.model.file;
  QdqAudit audit(graph, findings);
  Progress progress(sink, "checking the scales", static_cast<double>(graph.links.nodes().size()));
  for (const Node* node : graph.links.nodes()) {
    findings.attempt([&] { audit.visit(*node); });
    progress.advance(1);
  }
  progress.finish();
  for (const auto& [name, value] : graph.model.constants) {
    // A lone NaN may be a fill value.
    if (value.size() > 1 && element_name(value.type).starts_with("FP") && extent_of(as_f32(value).values()).has_nan)
      findings.error(file, name, "it holds NaN");
  }
  if (audit.linears == 0) findings.warning(file, "", "no Conv, Gemm or MatMul has quantized weights");
  if (!audit.saturating.empty()) {
    findings.warning(file, "",
                     fmt::format("without VNNI, ONNX Runtime's products of U8 and S8 can saturate in {}: {}",
                                 counted(std::ssize(audit.saturating), "layer"), some_of(audit.saturating)));
  }
  findings.skip("whether the biases and the activations' ranges fit real inputs",
                "`tare eval` measures that on samples");
}

}  // namespace tare
