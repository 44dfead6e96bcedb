#include "graph/onnx/simplify.h"

#include "base/sizes.h"
#include "graph/onnx/linear.h"
#include "kernels/convert.h"

namespace tare {

void share_constants(OnnxModel& model) {
  std::unordered_map<std::string, std::string> kept;  // The key is a fingerprint.
  std::unordered_map<std::string, std::string> renamed;
  std::vector<Node> transposes;
  Namer namer(model);
  const Links links(model.graph);
  std::erase_if(model.constants, [&](const auto& entry) {
    const auto& [name, value] = entry;
    if (std::ssize(value.bytes()) < kKiB || links.is_output(name)) return false;
    const std::string print = fingerprint_of(value);
    if (kept.contains(print)) return renamed.emplace(name, kept[print]).second;
    kept[print] = name;
    if (value.type != ElementType::kS8 || value.rank() != 2) return false;
    const Tensor turned = Tensor::allocate(value.type, {value.shape[1], value.shape[0]});
    transpose(value.data.get(), value.shape[0], value.shape[1], 1, turned.data.get());
    const std::string twin = find_or(kept, fingerprint_of(turned), name);
    if (twin != name) transposes.push_back({"Transpose", {twin}, {name}, {}, namer.fresh(name + "_Transpose")});
    return twin != name;
  });
  model.graph.nodes.insert(model.graph.nodes.begin(), transposes.begin(), transposes.end());
  rename_tensors(model.graph, renamed);
}

}  // namespace tare
