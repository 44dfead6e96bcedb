#include "graph/onnx/random_operators.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/fingerprint.h"

namespace tare {
namespace {

bool is_random_op(const Node& node) {
  if (!node.domain.empty()) return false;
  return node.op.starts_with("Random") || node.op == "Multinomial" || node.op == "Bernoulli" ||
         (node.op == "Dropout" && !node.input(2).empty());
}

}  // namespace

bool is_random(const Node& node) {
  return is_random_op(node) ||
         std::ranges::any_of(node.bodies, [](const Graph& body) { return std::ranges::any_of(body.nodes, is_random); });
}

void set_seeds(Node& node, int64_t seed) {
  for (Graph& body : node.bodies) {
    for (Node& inner : body.nodes) set_seeds(inner, seed);
  }
  if (!is_random_op(node)) return;
  const std::string given = fmt::format("{} {}", node.get("seed", 0.0F), node.get<int64_t>("seed", 0));
  Fingerprint print;
  print.add(fmt::format("{} {}", seed, node.attributes.contains("seed") ? given : node.name));
  // Six digits are 24 bits, which a float holds exactly.
  const int64_t own = std::stoll(print.hex().substr(0, 6), nullptr, 16);
  node.attributes["seed"] = node.op == "Dropout" ? Attribute(own) : Attribute(static_cast<float>(own));
}

std::vector<Tensor> RandomState::run(const Node& node, const std::vector<Tensor>& inputs) {
  Node seeded = node;
  set_seeds(seeded, seed_);
  return runners_.try_emplace(&node, model_).first->second.run(seeded, inputs);
}

}  // namespace tare
