#include "graph/quantize/build_steps.h"

#include <fmt/format.h>

#include "graph/inputs/sample_files.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/simplify.h"

namespace tare {
namespace {

void require_model_type(const OnnxModel& model, bool is_quantized) {
  const bool has_qdq = has_node(model.graph, [](const Node& node) { return node.op == "DequantizeLinear"; });
  if (has_qdq == is_quantized) return;
  throw Error({.file = model.file,
               .cause = has_qdq ? "it is quantized already" : "model_type is QuantONNX, but it has no DequantizeLinear",
               .remedy = has_qdq ? "give the float model, or set model_type to QuantONNX" : "set model_type to ONNX"});
}

std::optional<ValueRange> range_in_u8(const QuantizedGraph& graph, const std::string& output, const Field& dtype) {
  const GraphCalibration& seen = *graph.calibration;
  if (!seen.was_seen(output) || seen.has_no_range(output)) return std::nullopt;
  if (!seen.split_ranges().fits_one_scale(output, ElementType::kU8, OpKind::kArithmetic)) {
    dtype.fail(fmt::format("one scale of U8 would wipe out a part of \"{}\"", output),
               "leave that output FP32, or export its parts as outputs of their own");
  }
  return seen.extent(output);
}

// A patched attribute, such as ceil_mode, may have changed a size that the source declares.
void correct_sizes(std::vector<Port>& outputs, const std::unordered_map<std::string, Shape>& seen) {
  for (Port& port : outputs) {
    if (!port.shape || !seen.contains(port.name)) continue;
    const Shape& shape = seen.at(port.name);
    if (port.shape->size() != shape.size()) port.shape.emplace(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) {
      if ((*port.shape)[i].size >= 0) (*port.shape)[i].size = shape[i];
    }
  }
}

}  // namespace

bool is_prequantized(const BuildConfig& config) { return config.root["model_type"].string_or("") == "QuantONNX"; }

OnnxModel read_patched_model(BuildConfig& config, const MemoryBudget& budget, std::vector<std::string>& warnings) {
  OnnxModel model = read_within(budget, config.locate(config.root["input"]), config.work_folder());
  require_model_type(model, is_prequantized(config));
  apply_patches(model, config);
  if (!is_prequantized(config)) check_layer_configs(config, model, warnings);
  make_runnable(model);
  // These two are called only for their errors.
  input_processing(model, config);
  output_processing(model, config);
  return model;
}

PreparedModel float_graph(const SourceModel& source, const Samples& samples, const BuildConfig& config,
                          const GraphRecipe& recipe, std::vector<std::string>& warnings) {
  const bool needs_16_bits = asks_for_16_bits(config) || recipe.target_cosine > 0 ||
                             ShapeTensors(source.model, Links(source.model.graph)).has_products();
  PreparedModel converted =
      prepare_model(source, needs_16_bits ? kSixteenBitOpset : kPerAxisOpset, samples, config, warnings);
  if (recipe.has(kBiasCorrection)) add_biases(converted.model);
  warn_of_lost_layers(config, converted.model, warnings);
  return converted;
}

std::vector<NodePrecision> precision_analysis(const QuantizedGraph& graph, const Samples& samples,
                                              const BuildConfig& config) {
  constexpr int64_t kAnalysedSamples = 8;
  const Field folder = config.quant("input_sample_dir");
  const bool given = !folder.string_or("").empty();
  const std::vector<int64_t> chosen = samples.spread(given ? 1 : kAnalysedSamples);
  const auto input_of = [&](int64_t i) {
    return given ? read_sample_folder(config.locate(folder), graph.model.graph.inputs) : samples.read(chosen[i]);
  };
  return analyse(*graph.context, *graph.placement, graph.rounding, std::ssize(chosen), input_of);
}

QdqModel export_qdq(const QuantizedGraph& graph, BuildConfig& config) {
  QdqModel qdq{with_qdq(graph.model, graph.rounding)};
  correct_sizes(qdq.model.graph.outputs, graph.context->shapes);
  qdq.grids = output_grids(qdq.model, config, [&](const std::string& output, const Field& dtype) {
    return range_in_u8(graph, output, dtype);
  });
  return qdq;
}

QdqModel keep_qdq(const SourceModel& source, BuildConfig& config) {
  QdqModel qdq{source.model};
  if (qdq.model.opset() < kPerAxisOpset) upgrade_opset(qdq.model, kPerAxisOpset);
  config.note("quant", "the model is quantized already, and keeps its scales");
  qdq.grids = output_grids(qdq.model, config, [](const std::string&, const Field&) { return std::nullopt; });
  return qdq;
}

}  // namespace tare
