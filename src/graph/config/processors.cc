#include "graph/config/processors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <utility>

#include "graph/inputs/sample_files.h"
#include "graph/onnx/opsets.h"
#include "methods/ranges.h"

namespace tare {
namespace {

constexpr ElementType kF32 = ElementType::kF32;

// A run of nodes, each of which reads the one before.
struct Chain {
  OnnxModel& model;
  Namer& namer;
  std::string tensor;
  std::vector<Node> nodes = {};

  void add(const std::string& op, const std::vector<Tensor>& constants = {}, Attributes attributes = {}) {
    Node node{op, {tensor}, {}, std::move(attributes), namer.fresh("processor/" + op)};
    for (const Tensor& constant : constants) node.inputs.push_back(namer.add(model, node.name + "_constant", constant));
    node.outputs = {tensor = namer.fresh(node.name + "_output")};
    nodes.push_back(std::move(node));
  }
  void cast(ElementType type) { add("Cast", {}, {{"to", static_cast<int64_t>(type)}}); }
};

void permute(Port& port, const Integers& order) {
  if (!port.shape) return;
  const std::vector<Dimension> old = *port.shape;
  std::ranges::transform(order, port.shape->begin(), [&](int64_t axis) { return old[axis]; });
}

// One entry of input_processors, resolved against its input.
struct Conversion {
  Conversion(const Field& processor, const Field& calibration, const Port& input) : entry(processor), port(input) {
    const std::string format = entry["src_format"].string_or("");
    if (format.find('Y') != std::string::npos && format != "GRAY") yuv = format;
    planar = entry["tensor_layout"].string_or("") != "NHWC";
    source_planar = entry["src_layout"].string_or("") != "NHWC" && yuv.empty();
    if (type_named(entry["src_dtype"]) != ElementType::kNone) source_type = type_named(entry["src_dtype"]);
    if (dequantizes()) {
      scale = static_cast<float>(entry["scale"].number());
      zero = entry["zeropoint"].integer_or(0);
    }
    const auto list = [&](const char* own, const char* inherited) {
      return items_of(entry[own]).empty() && entry.present() ? calibration[inherited] : entry[own];
    };
    const auto is_all = [](const Field& values, float value) {
      return std::ranges::all_of(floats_of(values), [&](float own) { return own == value; });
    };
    const Field means = list("mean", "calibration_mean");
    const Field deviations = list("std", "calibration_std");
    if (port.type != kF32 || (is_all(means, 0) && is_all(deviations, 1))) return;
    const bool is_uniform = items_of(means).size() <= 1 && items_of(deviations).size() <= 1;
    if (!is_uniform) require_picture("normalizing");
    const int64_t channels = is_uniform ? 1 : (*port.shape)[planar ? 1 : 3].size;
    const Shape shape = is_uniform ? Shape{} : (source_planar ? Shape{channels, 1, 1} : Shape{channels});
    mean = Tensor::floats(shape, per_channel(means, channels, 0));
    deviation = Tensor::floats(shape, per_channel(deviations, channels, 1));
  }

  void require_picture(std::string_view purpose) const {
    if (port.shape && port.shape->size() == 4 && (*port.shape)[planar ? 1 : 3].size > 0) return;
    entry.fail(fmt::format("{} needs four axes and a fixed number of channels, but \"{}\" is {}", purpose, port.name,
                           port.describe()),
               "give this input an entry that does not ask for it");
  }
  // Pulsar2 dequantizes only integers, and reads zeropoint only beside a scale.
  bool dequantizes() const {
    return entry["scale"].number_or(0) != 0 && source_type != kF32 && source_type != ElementType::kF16;
  }
  bool transposes() const { return planar != source_planar; }
  static Integers order(bool to_planar) { return to_planar ? Integers{0, 3, 1, 2} : Integers{0, 2, 3, 1}; }

  Field entry;
  const Port& port;
  std::string yuv;
  bool planar;
  bool source_planar;
  ElementType source_type = port.type;
  float scale = 1;
  int64_t zero = 0;
  Tensor mean;
  Tensor deviation;
};

// Returns a row of three factors and an offset for each of R, G and B. Both ranges are BT.601's.
std::vector<float> colour_matrix(const Field& entry) {
  const std::string mode = entry["csc_mode"].string_or("NoCSC");
  if (mode == "FullRange")
    return {1, 0, 1.402F, -179.456F, 1, -0.344136F, -0.714136F, 135.459F, 1, 1.772F, 0, -226.816F};
  if (mode == "LimitedRange")
    return {1.164F, 0, 1.596F, -222.912F, 1.164F, -0.392F, -0.813F, 135.616F, 1.164F, 2.017F, 0, -276.8F};
  if (mode == "NoCSC") return {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0};
  // The manual's offsets lie between -9 and 8, and its matrix for BT.601 has them in units of 256 levels.
  std::vector<float> matrix = floats_of(entry["csc_mat"]);
  for (size_t i = 3; i < matrix.size(); i += 4) matrix[i] *= 256;
  return matrix;
}

// Each pixel's Y, U and V are looked up in the flattened picture. `source` is NHWC.
void add_yuv(Chain& chain, const Conversion& how, std::vector<Dimension>& source) {
  const int64_t height = source[1].size;
  const int64_t width = source[2].size;
  const bool packed = how.yuv.ends_with("422");
  if (source[3].size != 3 || height < 1 || width < 1 || width % 2 != 0 || (!packed && height % 2 != 0) ||
      height * width > 1 << 26) {
    how.entry["src_format"].fail(
        fmt::format("it needs three channels and fixed, even sizes, but the input is {}", how.port.describe()),
        "set input_shapes");
  }
  std::vector<int32_t> places;
  const int64_t swap = how.yuv == "YVU420SP" || how.yuv == "UYVY422" ? 1 : 0;
  for (int64_t pixel = 0; pixel < height * width; ++pixel) {
    const int64_t pair =
        packed ? (pixel / 2 * 4) + 1 - swap : ((height + (pixel / width / 2)) * width) + (pixel % width / 2 * 2);
    const auto own =
        packed ? std::array{(2 * pixel) + swap, pair, pair + 2} : std::array{pixel, pair + swap, pair + 1 - swap};
    append(places, own);
  }
  chain.add("Flatten");
  chain.add("Gather", {Tensor::of(ElementType::kS32, {height, width, 3}, places)}, {{"axis", int64_t{1}}});
  const std::vector<float> matrix = colour_matrix(how.entry);
  const std::string mode = how.entry["csc_mode"].string_or("");
  const bool reversed = mode.ends_with("Range") && how.entry["tensor_format"].string_or("") != "RGB";
  std::vector<float> factors(9);
  std::vector<float> offsets(3);
  for (size_t i = 0; i < matrix.size(); ++i) {
    const size_t channel = reversed ? 2 - (i / 4) : i / 4;
    (i % 4 == 3 ? offsets[channel] : factors[(i % 4 * 3) + channel]) = matrix[i];
  }
  chain.add("MatMul", {Tensor::floats({3, 3}, factors)});
  chain.add("Add", {Tensor::floats({3}, offsets)});
  chain.add("Clip", {Tensor::floats({}, {0}), Tensor::floats({}, {255})});
  source[1].size = packed ? height : height / 2 * 3;
  source[3].size = packed ? 2 : 1;
}

// Adds the slicing and the padding, each as a Pad. A negative amount crops.
void add_margins(Chain& chain, const Conversion& how, Port& source, BuildConfig& config) {
  for (const std::string key : {"slicing", "padding"}) {
    Integers amounts = integers_of(how.entry[key]);
    if (amounts.empty()) continue;
    if (!source.shape || amounts.size() != 2 * source.shape->size())
      how.entry[key].fail_type("two amounts for each axis");
    config.note("input_processors." + key,
                "it is read as each axis's start, then each one's end, in src_layout's order");
    for (size_t i = 0; i < amounts.size(); ++i) {
      amounts[i] *= key == "slicing" ? -1 : 1;
      Dimension& dim = (*source.shape)[i % source.shape->size()];
      if (dim.size >= 0 && dim.size <= amounts[i]) how.entry[key].fail("it leaves nothing of the input", "pad less");
      if (amounts[i] != 0) dim = {dim.size < 0 ? -1 : dim.size - amounts[i]};
    }
    const double fill = how.entry["padding_constant_value"].number_or(0);
    chain.add("Pad", {Tensor::list(amounts), how.port.type == kF32
                                                 ? Tensor::floats({}, {static_cast<float>(fill)})
                                                 : Tensor::filled(how.port.type, {}, static_cast<int64_t>(fill))});
  }
}

// Returns the port that the caller feeds.
Port add_input(Chain& chain, const Conversion& how, BuildConfig& config) {
  Port source = how.port;
  source.type = how.source_type;
  if (how.transposes() || !how.yuv.empty()) how.require_picture("a change of layout");
  if (how.transposes()) permute(source, Conversion::order(how.source_planar));
  if (source.type != how.port.type) chain.cast(how.port.type);
  if (how.port.type == kF32 && how.zero != 0) chain.add("Sub", {Tensor::floats({}, {static_cast<float>(how.zero)})});
  if (how.port.type == kF32 && how.scale != 1) chain.add("Mul", {Tensor::floats({}, {how.scale})});
  Chain margins{chain.model, chain.namer, ""};
  add_margins(margins, how, source, config);
  if (!how.yuv.empty()) add_yuv(chain, how, *source.shape);
  if (!margins.nodes.empty()) {
    margins.nodes[0].inputs[0] = std::exchange(chain.tensor, margins.tensor);
    append(chain.nodes, margins.nodes);
  }
  if (how.mean.is_f32()) chain.add("Sub", {how.mean});
  if (how.mean.is_f32()) chain.add("Div", {how.deviation});
  if (how.transposes()) chain.add("Transpose", {}, {{"perm", Conversion::order(how.planar)}});
  const std::string from = how.entry["src_format"].string_or("AutoColorSpace");
  const std::string to = how.entry["tensor_format"].string_or("AutoColorSpace");
  if (how.yuv.empty() && from != to && from != "AutoColorSpace" && to != "AutoColorSpace") {
    config.note("input_processors.src_format",
                fmt::format("as in Pulsar2, no channels are converted, although it is {}: feed {}", from, to));
  }
  if (how.yuv.empty() && how.entry["csc_mode"].string_or("NoCSC") != "NoCSC") {
    config.note("input_processors.csc_mode", "no colours are converted, since the source is not YUV");
  }
  if (!how.dequantizes() && (how.entry["zeropoint"].integer_or(0) != 0 || how.entry["scale"].number_or(0) != 0)) {
    config.note("input_processors.zeropoint",
                "as in Pulsar2, scale and zeropoint act only with a scale and an integer src_dtype");
  }
  return source;
}

void add_output(Chain& chain, const Field& entry, const OutputGrids& grids, Port& port) {
  if (const Integers order = integers_of(entry["dst_perm"]); !order.empty()) {
    Integers axes(port.shape ? port.shape->size() : order.size());
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(order, axes)) {
      entry["dst_perm"].fail(fmt::format("it is no order of the axes of {}", port.describe()),
                             "name each axis once, from 0");
    }
    chain.add("Transpose", {}, {{"perm", order}});
    permute(port, order);
  }
  if (!grids.contains(port.name)) return;
  const AffineGrid& grid = grids.at(port.name);
  chain.add("QuantizeLinear", {Tensor::floats({}, {grid.scale}), Tensor::filled(ElementType::kU8, {}, grid.zero)});
  port.type = ElementType::kU8;
}

// Returns the U8 grid for the DequantizeLinear that produces the tensor, if that has a single scale.
std::optional<AffineGrid> grid_behind(const OnnxModel& model, const Links& links, const std::string& tensor) {
  const Node* maker = links.producer(tensor);
  if (maker == nullptr || maker->op != "DequantizeLinear") return std::nullopt;
  const Tensor* scale = model.float_constant(maker->input(1));
  const Tensor* zero = model.constant(maker->input(2));
  if (scale == nullptr || scale->size() != 1) return std::nullopt;
  if (zero == nullptr) return AffineGrid{scale->values()[0], 0, 0, 255};
  const int bits = element_bits(zero->type);
  if (zero->size() != 1 || zero->type > ElementType::kS16) return std::nullopt;
  // The codes are moved so that the lowest is 0, and those of 16 bits are then taken 257 at a time.
  const float lowest = zero->type == ElementType::kS8 || zero->type == ElementType::kS16 ? -std::ldexp(0.5F, bits) : 0;
  const float merged = bits == 16 ? 257 : 1;
  const float moved = (as_f32(*zero).values()[0] - lowest) / merged;
  return AffineGrid{scale->values()[0] * merged, static_cast<int32_t>(std::lround(moved)), 0, 255};
}

OnnxModel passing_on(const OnnxModel& model, const std::vector<Port>& ports, bool keeps_inputs) {
  OnnxModel alone{.file = model.file, .graph = {.inputs = ports, .outputs = ports}, .opsets = {{"", kPerAxisOpset}}};
  for (size_t i = 0; i < ports.size(); ++i) {
    (keeps_inputs ? alone.graph.outputs : alone.graph.inputs)[i].name += " of the model";
    alone.graph.nodes.push_back({"Identity", {alone.graph.inputs[i].name}, {alone.graph.outputs[i].name}});
  }
  return alone;
}

void add_inputs(OnnxModel& model, BuildConfig& config) {
  Graph& graph = model.graph;
  Namer namer(model);
  const std::vector<Field> entries = entries_for(config.root["input_processors"], graph.inputs);
  const std::vector<Field> calibration = entries_for(config.quant("input_configs"), graph.inputs);
  for (size_t i = 0; i < entries.size(); ++i) {
    Chain chain{model, namer, graph.inputs[i].name};
    graph.inputs[i] = add_input(chain, Conversion(entries[i], calibration[i], graph.inputs[i]), config);
    if (chain.nodes.empty()) continue;
    chain.nodes.back().outputs[0] = namer.fresh(graph.inputs[i].name + "_processed");
    rename_tensors(graph, {{graph.inputs[i].name, chain.nodes.back().outputs[0]}});
    graph.nodes.insert(graph.nodes.begin(), chain.nodes.begin(), chain.nodes.end());
  }
}

void add_outputs(OnnxModel& model, const BuildConfig& config, const OutputGrids& grids) {
  Graph& graph = model.graph;
  Namer namer(model);
  const std::vector<Field> last = entries_for(config.root["output_processors"], graph.outputs);
  for (size_t i = 0; i < last.size(); ++i) {
    const std::string& name = graph.outputs[i].name;
    Chain chain{model, namer, namer.fresh(name + "_unprocessed")};
    add_output(chain, last[i], grids, graph.outputs[i]);
    if (chain.nodes.empty()) continue;
    rename_tensors(graph, {{name, chain.nodes[0].inputs[0]}});
    chain.nodes.back().outputs[0] = name;
    append(graph.nodes, chain.nodes);
  }
}

}  // namespace

OutputGrids output_grids(const OnnxModel& quantized, BuildConfig& config, const RangeOfOutput& range_of) {
  const std::vector<Port>& ports = quantized.graph.outputs;
  const std::vector<Field> entries = entries_for(config.root["output_processors"], ports);
  const Links links(quantized.graph);
  OutputGrids grids;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Field dtype = entries[i]["output_dtype"];
    if (type_named(dtype) != ElementType::kU8 || ports[i].type == ElementType::kU8) continue;
    if (ports[i].type != kF32) {
      config.note("output_processors.output_dtype", fmt::format("{} is not FP32, and keeps its type", ports[i].name));
      continue;
    }
    const std::optional<AffineGrid> own = grid_behind(quantized, links, ports[i].name);
    const std::optional<ValueRange> range = range_of(ports[i].name, dtype);
    if (!own && !range)
      dtype.fail(fmt::format("\"{}\" has no range for its codes", ports[i].name), "leave that output FP32");
    grids[ports[i].name] = own ? *own : grid_for(*range, 8, false);
  }
  return grids;
}

void add_processors(OnnxModel& model, BuildConfig& config, const OutputGrids& grids) {
  add_inputs(model, config);
  add_outputs(model, config, grids);
}

OnnxModel input_processing(const OnnxModel& model, BuildConfig& config) {
  OnnxModel alone = passing_on(model, model.graph.inputs, true);
  add_inputs(alone, config);
  return alone;
}

OnnxModel output_processing(const OnnxModel& model, BuildConfig& config) {
  OnnxModel alone = passing_on(model, model.graph.outputs, false);
  add_outputs(alone, config, {});
  return alone;
}

TensorMap unprocessed(const OnnxModel& processing, const BuildConfig& config, const std::vector<Port>& ports,
                      const TensorMap& sample) {
  const std::vector<Field> entries = entries_for(config.root["input_processors"], ports);
  const std::vector<Field> calibration = entries_for(config.quant("input_configs"), ports);
  NodeRunner runner(processing);
  TensorMap fed;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Conversion how(entries[i], calibration[i], ports[i]);
    Tensor& value = fed[ports[i].name] = sample.at(ports[i].name);
    const auto apply = [&](const std::string& op, const Tensor& other, Attributes attributes = {}) {
      const std::vector<Tensor> inputs = other.data ? std::vector{value, other} : std::vector{value};
      value =
          runner.run({op, std::vector<std::string>(inputs.size(), "in"), {"out"}, std::move(attributes)}, inputs)[0];
    };
    if (how.transposes()) apply("Transpose", {}, {{"perm", Conversion::order(how.source_planar)}});
    if (how.mean.is_f32()) apply("Mul", how.deviation);
    if (how.mean.is_f32()) apply("Add", how.mean);
    if (value.is_f32()) apply("Div", Tensor::floats({}, {how.scale}));
    if (value.is_f32()) apply("Add", Tensor::floats({}, {static_cast<float>(how.zero)}));
    if (value.type != how.source_type) apply("Cast", {}, {{"to", static_cast<int64_t>(how.source_type)}});
    // For YUV and margins, the same values in another shape serve as well.
    Shape shape = value.shape;
    const auto& dims = processing.graph.inputs[i].shape;
    for (size_t axis = 0; dims && axis < shape.size(); ++axis)
      shape[axis] = (*dims)[axis].size < 0 ? shape[axis] : (*dims)[axis].size;
    if (shape == value.shape || value.size() == 0) continue;
    const Tensor other = Tensor::allocate(value.type, shape);
    const std::span<const std::byte> from = value.bytes();
    const std::span<std::byte> to = other.bytes();
    for (size_t at = 0; at < to.size(); ++at) to[at] = from[at % from.size()];
    value = other;
  }
  return fed;
}

}  // namespace tare
