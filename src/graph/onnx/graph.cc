#include "graph/onnx/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/strings.h"

#include "graph/onnx/constant_store.h"

namespace tare {

std::string Port::describe() const {
  if (!other_type.bytes.empty()) return "no tensor";
  if (!shape) return element_name(type);
  std::vector<std::string> sizes;
  for (const auto& [size, label] : *shape) {
    sizes.push_back(size >= 0 ? std::to_string(size) : (label.empty() ? "?" : label));
  }
  return fmt::format("{} [{}]", element_name(type), comma_list(sizes));
}

const std::string& Node::input(size_t index) const {
  static const std::string kNothing;
  return index < inputs.size() ? inputs[index] : kNothing;
}

std::vector<std::string> Node::captures() const {
  std::set<std::string> read;
  std::unordered_set<std::string> own{""};
  for (const Graph& body : bodies) {
    for_each_graph(body, [&](const Graph& graph) {
      for (const Port& port : graph.inputs) own.insert(port.name);
      for (const Port& port : graph.outputs) read.insert(port.name);
      for (const Node& node : graph.nodes) {
        read.insert(node.inputs.begin(), node.inputs.end());
        own.insert(node.outputs.begin(), node.outputs.end());
      }
    });
  }
  std::erase_if(read, [&](const std::string& tensor) { return own.contains(tensor); });
  return {read.begin(), read.end()};
}

Tensor OnnxModel::kept(Tensor value) const { return store ? store->keep(std::move(value)) : std::move(value); }

const Tensor* OnnxModel::constant(const std::string& name) const {
  const auto found = constants.find(name);
  return found != constants.end() ? &found->second : nullptr;
}

const Tensor* OnnxModel::float_constant(const std::string& name) const {
  const Tensor* tensor = constant(name);
  return tensor != nullptr && tensor->is_f32() && tensor->size() > 0 ? tensor : nullptr;
}

int64_t OnnxModel::constant_bytes() const {
  int64_t bytes = 0;
  for (const auto& [name, tensor] : constants) bytes += std::ssize(tensor.bytes());
  return bytes;
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const Node& node : graph.nodes) {
    visit(node);
    for (const Graph& body : node.bodies) for_each_node(body, visit);
  }
}

bool has_node(const Graph& graph, const std::function<bool(const Node&)>& test) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) { found |= test(node); });
  return found;
}

void rename_tensors(Graph& graph, const std::unordered_map<std::string, std::string>& names) {
  const auto rename = [&](std::string& name) {
    if (const auto found = names.find(name); found != names.end()) name = found->second;
  };
  for_each_graph(graph, [&](Graph& own) {
    for (Node& node : own.nodes) {
      std::ranges::for_each(node.inputs, rename);
      std::ranges::for_each(node.outputs, rename);
    }
  });
}

std::vector<std::string> results_of_bodies(const Node& node, const std::string& output) {
  std::vector<std::string> results;
  if (node.bodies.empty()) return results;
  const size_t index = std::ranges::find(node.outputs, output) - node.outputs.begin();
  // A Loop's body outputs its condition first, and a Loop with no iterations outputs its initial values.
  const size_t place = node.is("Loop") ? index + 1 : index;
  if (node.is("Loop") && !node.input(index + 2).empty()) results.push_back(node.inputs[index + 2]);
  for (const Graph& body : node.bodies) {
    if (place < body.outputs.size()) results.push_back(body.outputs[place].name);
  }
  return results;
}

Namer::Namer(const OnnxModel& model) {
  for (const auto& [name, tensor] : model.constants) reserve(name);
  for_each_graph(model.graph, [&](const Graph& graph) {
    for (const Port& port : graph.inputs) reserve(port.name);
    for (const Node& node : graph.nodes) {
      reserve(node.name);
      for (const std::string& output : node.outputs) reserve(output);
    }
  });
}

std::string Namer::fresh(const std::string& wanted) {
  std::string name = wanted;
  while (!taken_.try_emplace(name, 0).second) name = fmt::format("{}_{}", wanted, ++taken_.at(wanted));
  return name;
}

std::string Namer::add(OnnxModel& model, const std::string& wanted, Tensor value) {
  return model.constants.emplace(fresh(wanted), model.kept(std::move(value))).first->first;
}

Links::Links(const Graph& graph) {
  for_each_graph(graph, [&](const Graph& own) {
    for (const Port& port : own.outputs) outputs_.insert(port.name);
    for (const Node& node : own.nodes) homes_[&node] = &own;
  });
  for_each_node(graph, [&](const Node& node) {
    nodes_.push_back(&node);
    for (size_t i = 0; i < node.inputs.size(); ++i) uses_[node.inputs[i]].push_back({&node, i});
    for (const std::string& output : node.outputs) producers_[output] = &node;
  });
  uses_.erase("");
  producers_.erase("");
}

const std::vector<Links::Use>& Links::uses(const std::string& tensor) const {
  static const std::vector<Use> kNone;
  const auto found = uses_.find(tensor);
  return found != uses_.end() ? found->second : kNone;
}

const Node* Links::only_reader(const std::string& tensor) const {
  const std::vector<Use>& all = uses(tensor);
  return all.size() == 1 && !is_output(tensor) ? all[0].node : nullptr;
}

}  // namespace tare
