// An ONNX model in memory. Every tensor and every node has a unique name, also within subgraphs. The subgraphs of If,
// Loop and Scan are called bodies here.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "base/lists.h"  // IWYU pragma: export
#include "graph/onnx/tensor.h"

namespace tare {

template <class Map>
Map::mapped_type find_or(const Map& map, const std::string& name, const typename Map::mapped_type& fallback) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : fallback;
}

// A serialized protobuf message that tare copies without reading it.
struct Opaque {
  std::string bytes;
};

using Integers = std::vector<int64_t>;
using Attribute = std::variant<int64_t, float, std::string, Integers, std::vector<float>, Opaque>;
using Attributes = std::map<std::string, Attribute>;

struct Dimension {
  int64_t size = -1;  // The size is negative for a dynamic axis.
  std::string name;
};

// An input or an output of a graph.
struct Port {
  std::string name;
  ElementType type = ElementType::kNone;
  std::optional<std::vector<Dimension>> shape;
  Opaque other_type;  // This is the TypeProto of a port that is not a tensor.
  bool sequence = false;

  std::string describe() const;  // "FP32 [batch, 3, 224, 224]"
};

struct Graph;

// Marks a Mul that smoothing has added, to divide a tensor's channels or to restore them.
enum class SmoothingRole : uint8_t { kNone, kDivides, kRestores };

struct Node {
  std::string op;
  std::vector<std::string> inputs;  // An empty name stands for an omitted optional input.
  std::vector<std::string> outputs;
  Attributes attributes;
  std::string name;
  std::string domain;  // The domain is empty for ONNX's own operators.
  std::vector<Graph> bodies;
  SmoothingRole smoothing_role = SmoothingRole::kNone;

  bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }
  bool is_any(std::initializer_list<std::string_view> ops) const { return domain.empty() && contains(ops, op); }
  const std::string& input(size_t index) const;  // An index past the last input gives "".
  template <class T>
  T get(const std::string& attribute, const T& fallback) const {
    const auto found = attributes.find(attribute);
    const T* value = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : fallback;
  }
  // Returns the tensors that its bodies read from the enclosing graphs.
  std::vector<std::string> captures() const;
};

struct Graph {
  std::string name;
  std::string attribute;  // For a body, this is the attribute of its node, such as "then_branch".
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;  // They are in topological order.
};

class ConstantStore;

struct OnnxModel {
  std::string file;
  Graph graph;
  std::map<std::string, Tensor> constants;  // These are the initializers and Constant nodes, also of the bodies.
  std::map<std::string, int64_t> opsets;    // The key is the domain.
  Opaque metadata;
  bool external_data = false;
  std::map<std::string, std::string> stamps;  // It maps each source file to its size and times before it was read.
  std::shared_ptr<ConstantStore> store;       // It is null unless the model streams.

  // A new constant, or anything else of its size that a job holds on to, goes through this.
  Tensor kept(Tensor value) const;
  int64_t opset() const { return opsets.at(""); }
  const Tensor* constant(const std::string& name) const;
  const Tensor* float_constant(const std::string& name) const;
  int64_t constant_bytes() const;
};

// These visit a graph before its nodes' bodies, and a node before the nodes of its bodies.
template <class AnyGraph, class Visit>
void for_each_graph(AnyGraph& graph, const Visit& visit) {
  visit(graph);
  for (auto& node : graph.nodes) {
    for (auto& body : node.bodies) for_each_graph(body, visit);
  }
}
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);
bool has_node(const Graph& graph, const std::function<bool(const Node&)>& test);

// Renames tensors wherever nodes read or write them. Ports and constants keep their names.
void rename_tensors(Graph& graph, const std::unordered_map<std::string, std::string>& names);

// Returns the tensors from which an If, a Loop or a Scan takes that output. A node without bodies has none.
std::vector<std::string> results_of_bodies(const Node& node, const std::string& output);

// Gives out names that a model does not use, for tensors and nodes alike.
class Namer {
 public:
  Namer() = default;
  explicit Namer(const OnnxModel& model);

  void reserve(const std::string& name) { taken_.try_emplace(name, 0); }
  std::string fresh(const std::string& wanted);
  // Stores a constant under a fresh name, and returns that name.
  std::string add(OnnxModel& model, const std::string& wanted, Tensor value);

 private:
  std::unordered_map<std::string, int64_t> taken_;  // The value is the last numeric suffix that was tried for the name.
};

// The producer and the consumers of each tensor. Adding or removing a node invalidates it.
class Links {
 public:
  struct Use {
    const Node* node;
    size_t input;
  };

  explicit Links(const Graph& graph);

  const std::vector<const Node*>& nodes() const { return nodes_; }
  const Node* producer(const std::string& tensor) const { return find_or(producers_, tensor, nullptr); }
  const std::vector<Use>& uses(const std::string& tensor) const;
  // The outputs of bodies count too.
  bool is_output(const std::string& tensor) const { return outputs_.contains(tensor); }
  // Returns the tensor's only consumer. It is null if there are several uses, or if the tensor is an output.
  const Node* only_reader(const std::string& tensor) const;
  const Graph& home(const Node& node) const { return *homes_.at(&node); }

 private:
  std::vector<const Node*> nodes_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, std::vector<Use>> uses_;
  std::unordered_set<std::string> outputs_;
  std::unordered_map<const Node*, const Graph*> homes_;
};

// A graph's own constants, before they move into the model's one table.
struct LocalConstants {
  std::vector<std::pair<std::string, Tensor>> values;
  std::vector<LocalConstants> of_bodies;  // They are in the order of the graph's nodes and their bodies.
};

// Sorts the nodes topologically, makes every name unique, and moves all constants into one table. It renames only
// unnamed and repeated nodes, and a body's tensors whose names are used elsewhere. A tensor without a producer, and a
// cycle, are Errors.
void canonicalize(OnnxModel& model, LocalConstants constants);

}  // namespace tare
