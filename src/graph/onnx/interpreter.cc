#include "graph/onnx/interpreter.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "graph/onnx/constant_store.h"

namespace tare {
namespace {

constexpr int64_t kMaxIterations = 100'000;

bool is_single(const Tensor& tensor, ElementType type) {
  return tensor.type == type && !tensor.foreign && tensor.size() == 1;
}

bool is_true(const Tensor& condition) { return *condition.data != std::byte{0}; }

// Stacks a Loop's scan output. Returns nothing unless all iterations gave tensors of one shape.
std::optional<Tensor> stacked(const std::vector<Tensor>& iterations, const Port& port) {
  Shape shape{std::ssize(iterations)};
  if (iterations.empty()) {
    for (const Dimension& dim : port.shape.value_or(std::vector<Dimension>()))
      shape.push_back(std::max<int64_t>(dim.size, 0));
    return Tensor::allocate(port.type, shape);
  }
  append(shape, iterations[0].shape);
  Tensor all = Tensor::allocate(iterations[0].type, shape);
  std::byte* next = all.data.get();
  for (const Tensor& iteration : iterations) {
    if (iteration.foreign || iteration.type != all.type || iteration.shape != iterations[0].shape) return std::nullopt;
    next = std::ranges::copy(iteration.bytes(), next).out;
  }
  return all;
}

}  // namespace

Interpreter::Interpreter(const OnnxModel& model, NodeRunner& runner) : model_(model), runner_(runner) {
  for_each_graph(model.graph, [&](const Graph& graph) {
    std::unordered_map<std::string, const Node*> last;
    for (const Port& port : graph.inputs) last[port.name] = nullptr;
    for (const Node& node : graph.nodes) {
      last_reads_[&node];
      for (const std::vector<std::string>& names : {node.inputs, node.captures()}) {
        for (const std::string& name : names) {
          if (last.contains(name)) last[name] = &node;
        }
      }
      for (const std::string& output : node.outputs) last[output] = &node;
    }
    for (const Port& port : graph.outputs) last.erase(port.name);
    for (const auto& [name, node] : last) last_reads_[node].push_back(name);
  });
}

void Interpreter::refuse(const Node& node, const std::string& cause) const {
  throw Error({.file = model_.file,
               .place = "node " + node.name,
               .cause = cause,
               .remedy = "check that the model runs in ONNX Runtime, on inputs like the calibration samples"});
}

const Tensor& Interpreter::find(const std::string& name, const TensorMap& frame) const {
  static const Tensor kLeftOut;
  if (name.empty()) return kLeftOut;
  const auto found = frame.find(name);
  return found != frame.end() ? found->second : model_.constants.at(name);
}

std::vector<Tensor> Interpreter::run(TensorMap frame, const GraphPass& pass, int64_t seed) const {
  RandomState random_state(model_, seed);
  const auto inputs = mapped(model_.graph.inputs, [&](const Port& port) { return frame.at(port.name); });
  return run_graph(model_.graph, inputs, frame, pass, random_state);
}

std::vector<Tensor> Interpreter::run_graph(const Graph& graph, const std::vector<Tensor>& inputs, TensorMap& frame,
                                           const GraphPass& pass, RandomState& random_state) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (pass.watch) pass.watch(graph.inputs[i].name, inputs[i]);
    frame[graph.inputs[i].name] = inputs[i];
  }
  for (const Node& node : graph.nodes) step(node, frame, pass, random_state);
  std::vector<Tensor> outputs = mapped(graph.outputs, [&](const Port& port) { return find(port.name, frame); });
  for (const Port& port : graph.outputs) frame.erase(port.name);
  for (const Port& port : graph.inputs) frame.erase(port.name);
  return outputs;
}

std::vector<Tensor> Interpreter::run_if(const Node& node, const std::vector<Tensor>& inputs, TensorMap& frame,
                                        const GraphPass& pass, RandomState& random_state) const {
  if (inputs.size() != 1 || !is_single(inputs[0], ElementType::kBool)) refuse(node, "its condition is not one bool");
  const auto body =
      std::ranges::find(node.bodies, is_true(inputs[0]) ? "then_branch" : "else_branch", &Graph::attribute);
  if (body == node.bodies.end() || !body->inputs.empty() || body->outputs.size() != node.outputs.size()) {
    refuse(node, "its branches do not fit it");
  }
  return run_graph(*body, {}, frame, pass, random_state);
}

// The body takes the iteration number, the condition and the loop-carried values. It returns the condition, the
// loop-carried values and the scan outputs.
std::vector<Tensor> Interpreter::run_loop(const Node& node, std::vector<Tensor> inputs, TensorMap& frame,
                                          const GraphPass& pass, RandomState& random_state) const {
  inputs.resize(std::max<size_t>(inputs.size(), 2));
  const size_t carried = inputs.size() - 2;
  if (inputs[0].type == ElementType::kNone) inputs[0] = Tensor::list({INT64_MAX});
  if (inputs[1].type == ElementType::kNone) inputs[1] = Tensor::of(ElementType::kBool, {}, std::vector<uint8_t>{1});
  if (node.bodies.size() != 1 || node.bodies[0].inputs.size() != inputs.size() || node.outputs.size() < carried ||
      node.bodies[0].outputs.size() != node.outputs.size() + 1 || !is_single(inputs[0], ElementType::kS64)) {
    refuse(node, "its body or its count does not fit it");
  }
  const Graph& body = node.bodies[0];
  const int64_t iterations = inputs[0].values<int64_t>()[0];
  std::vector<std::vector<Tensor>> scanned(node.outputs.size() - carried);
  for (int64_t iteration = 0; iteration < iterations; ++iteration) {
    if (!is_single(inputs[1], ElementType::kBool)) refuse(node, "its condition is not one bool");
    if (!is_true(inputs[1])) break;
    if (iteration == kMaxIterations)
      refuse(node, fmt::format("it takes more than the limit of {} iterations", kMaxIterations));
    inputs[0] = Tensor::of(ElementType::kS64, {}, std::vector{iteration});
    const std::vector<Tensor> outputs = run_graph(body, inputs, frame, pass, random_state);
    std::copy_n(outputs.begin(), 1 + carried, inputs.begin() + 1);
    for (size_t i = 0; i < scanned.size(); ++i) scanned[i].push_back(outputs[1 + carried + i]);
  }
  inputs.erase(inputs.begin(), inputs.begin() + 2);
  for (size_t i = 0; i < scanned.size(); ++i) {
    std::optional<Tensor> all = stacked(scanned[i], body.outputs[1 + carried + i]);
    if (!all) refuse(node, "its scan outputs differ in shape between iterations, so they cannot be stacked");
    inputs.push_back(*std::move(all));
  }
  return inputs;
}

void Interpreter::step(const Node& node, TensorMap& frame, const GraphPass& pass, RandomState& random_state) const {
  std::vector<Tensor> values = mapped(node.inputs, [&](const std::string& name) { return find(name, frame); });
  std::ranges::for_each(values, ConstantStore::limit_paging);
  if (is_control_flow(node)) {
    values = node.op == "If" ? run_if(node, values, frame, pass, random_state)
                             : run_loop(node, std::move(values), frame, pass, random_state);
  } else {
    for (const std::string& name : node.captures()) values.push_back(find(name, frame));
    if (is_random(node)) {
      values = random_state.run(node, values);
    } else {
      values = pass.compute ? pass.compute(node, std::move(values)) : runner_.run(node, values);
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (pass.watch) pass.watch(node.outputs[i], values[i]);
    frame[node.outputs[i]] = std::move(values[i]);
  }
  for (const std::string& name : last_read_by(node)) frame.erase(name);
}

}  // namespace tare
