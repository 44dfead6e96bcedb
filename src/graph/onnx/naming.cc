// Brings a graph that was just read into the form that OnnxModel promises.
#include "graph/onnx/graph.h"

#include <algorithm>
#include <queue>

#include "base/error.h"

namespace tare {
namespace {

[[noreturn]] void refuse(const OnnxModel& model, const std::string& place, const std::string& cause) {
  throw Error({.file = model.file, .place = place, .cause = cause, .remedy = "export the model again"});
}

class Renamer {
 public:
  Renamer(OnnxModel& model, const LocalConstants& constants) : model_(model), namer_(model) { reserve(constants); }

  void settle(Graph& graph, LocalConstants& constants) {
    scopes_.emplace_back();
    for (Port& port : graph.inputs) define(port.name);
    for (auto& [name, value] : constants.values) {
      define(name);
      model_.constants[name] = std::move(value);
    }
    std::unordered_set<std::string> made;
    for (Node& node : graph.nodes) {
      if (node.name.empty() || !node_names_.insert(node.name).second) {
        node.name = namer_.fresh(node.name.empty() ? node.op : node.name);
      }
      if (node.outputs.empty()) refuse(model_, node.name, "this node has no output");
      for (std::string& output : node.outputs) define(output);
      made.insert(node.outputs.begin(), node.outputs.end());
    }
    auto inner = constants.of_bodies.begin();
    for (Node& node : graph.nodes) {
      for (std::string& input : node.inputs) resolve(input);
      for (Graph& body : node.bodies) settle(body, *inner++);
    }
    for (Port& port : graph.outputs) {
      resolve(port.name);
      if (scopes_.size() == 1 || made.erase(port.name) > 0) continue;
      // A body must produce its outputs itself, and its constants are about to move to the model's table.
      const std::string copy = namer_.fresh(port.name + "_copy");
      graph.nodes.push_back({"Identity", {port.name}, {copy}, {}, namer_.fresh(copy)});
      port.name = copy;
    }
    scopes_.pop_back();
  }

 private:
  void reserve(const LocalConstants& constants) {
    for (const auto& [name, value] : constants.values) namer_.reserve(name);
    for (const LocalConstants& inner : constants.of_bodies) reserve(inner);
  }

  void define(std::string& name) {
    if (name.empty()) return;
    const std::string own = tensor_names_.insert(name).second ? name : namer_.fresh(name);
    if (!scopes_.back().emplace(name, own).second) refuse(model_, name, "two tensors have this name");
    name = own;
  }

  void resolve(std::string& name) const {
    if (name.empty()) return;
    for (size_t i = scopes_.size(); i-- > 0;) {
      if (const auto found = scopes_[i].find(name); found != scopes_[i].end()) {
        name = found->second;
        return;
      }
    }
    refuse(model_, name, "this tensor is read, but nothing makes it");
  }

  OnnxModel& model_;
  Namer namer_;
  std::unordered_set<std::string> tensor_names_;
  std::unordered_set<std::string> node_names_;
  std::vector<std::unordered_map<std::string, std::string>> scopes_;
};

// The topological sort is stable, so a graph that is already in order stays as it is.
void sort_nodes(const OnnxModel& model, Graph& graph) {
  std::unordered_map<std::string, size_t> makers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& output : graph.nodes[i].outputs) makers[output] = i;
  }
  makers.erase("");
  std::vector<std::vector<size_t>> readers(graph.nodes.size());
  std::vector<int64_t> awaited(graph.nodes.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::vector<std::string>& names : {graph.nodes[i].inputs, graph.nodes[i].captures()}) {
      for (const std::string& name : names) {
        if (!makers.contains(name)) continue;
        readers[makers[name]].push_back(i);
        ++awaited[i];
      }
    }
    if (awaited[i] == 0) ready.push(i);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const size_t next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < graph.nodes.size()) {
    refuse(model, graph.nodes[std::ranges::max_element(awaited) - awaited.begin()].name, "this node waits on a cycle");
  }
  graph.nodes = std::move(sorted);
}

}  // namespace

void canonicalize(OnnxModel& model, LocalConstants constants) {
  Renamer(model, constants).settle(model.graph, constants);
  for_each_graph(model.graph, [&](Graph& graph) { sort_nodes(model, graph); });
}

}  // namespace tare
