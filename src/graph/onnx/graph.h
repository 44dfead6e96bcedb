// An ONNX model in tare's own terms. Throughout it, bodies included, every tensor and every node has a name of its own.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "graph/onnx/tensor.h"

namespace tare {

// A part of the file that tare only carries: a serialized message.
struct Opaque {
  std::string bytes;
};

using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>, Opaque>;

struct Dimension {
  int64_t size = -1;  // Negative where it is not fixed.
  std::string name;
};

// An input or an output of a graph.
struct Port {
  std::string name;
  ElementType type = ElementType::kNone;
  std::optional<std::vector<Dimension>> shape;
  Opaque other_type;  // For one from a file that is no tensor.
  bool sequence = false;

  std::string describe() const;  // "FP32 [batch, 3, 224, 224]"
};

struct Graph;

// The nodes that tare adds to even out channels.
enum class Helper : uint8_t { kNo, kDivides, kRestores };

struct Node {
  std::string op;
  std::vector<std::string> inputs;  // An empty name is an optional one that is left out.
  std::vector<std::string> outputs;
  std::map<std::string, Attribute> attributes;
  std::string name;
  std::string domain;  // Empty for ONNX's own.
  std::vector<Graph> bodies;
  Helper helper = Helper::kNo;

  bool is(std::string_view standard_op) const { return domain.empty() && op == standard_op; }
  bool is_any(std::initializer_list<std::string_view> standard_ops) const;
  const std::string& input(size_t index) const;  // Empty past the last.
  template <class T>
  T get(const std::string& attribute, const T& fallback) const {
    const auto found = attributes.find(attribute);
    const T* value = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : fallback;
  }
  // What its bodies read from outside it.
  std::vector<std::string> captures() const;
};

struct Graph {
  std::string name;
  std::string attribute;  // Of the node that it is a body of.
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;  // Each after those that it reads.
};

struct OnnxModel {
  std::string file;
  Graph graph;
  std::map<std::string, Tensor> constants;  // The initializers and Constant nodes, of the bodies too.
  std::map<std::string, int64_t> opsets;    // By domain.
  Opaque metadata;
  bool external_data = false;
  std::map<std::string, std::string> stamps;  // By each file that it was read from, its size and times before that.

  int64_t opset() const { return opsets.at(""); }
  const Tensor* constant(const std::string& name) const;
  const Tensor* float_constant(const std::string& name) const;
  int64_t constant_bytes() const;
};

// A graph comes before its nodes' bodies, and a node before those of its bodies.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);
void for_each_graph(const Graph& graph, const std::function<void(const Graph&)>& visit);
void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit);

// Wherever nodes read or make them. Ports and constants keep their names.
void rename_tensors(Graph& graph, const std::unordered_map<std::string, std::string>& names);

// The tensors from which an If, a Loop or a Scan takes that output. None for a node without bodies.
std::vector<std::string> results_of_bodies(const Node& node, const std::string& output);

// Gives out names that a model does not use, for tensors and nodes alike.
class Namer {
 public:
  Namer() = default;
  explicit Namer(const OnnxModel& model);

  void reserve(const std::string& name) { taken_.try_emplace(name, 0); }
  std::string fresh(const std::string& wanted);
  // Stores a constant, and gives its name.
  std::string add(OnnxModel& model, const std::string& wanted, Tensor value);

 private:
  std::unordered_map<std::string, int64_t> taken_;  // With the last number that was tried after it.
};

// Who makes and who reads each tensor. It holds while no node is added or removed.
class Links {
 public:
  struct Use {
    const Node* node;
    size_t input;
  };

  explicit Links(const Graph& graph);

  const std::vector<const Node*>& nodes() const { return nodes_; }
  const Node* producer(const std::string& tensor) const;
  const std::vector<Use>& uses(const std::string& tensor) const;
  bool is_output(const std::string& tensor) const { return outputs_.contains(tensor); }  // Of any graph.
  // Null unless one node reads the tensor once, and it is no output.
  const Node* only_reader(const std::string& tensor) const;
  const Graph& home(const Node& node) const { return *homes_.at(&node); }

 private:
  std::vector<const Node*> nodes_;
  std::unordered_map<std::string, const Node*> producers_;
  std::unordered_map<std::string, std::vector<Use>> uses_;
  std::unordered_set<std::string> outputs_;
  std::unordered_map<const Node*, const Graph*> homes_;
};

}  // namespace tare
