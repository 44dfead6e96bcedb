// Checks the tensors that belong to no decoder layer.
#include <fmt/format.h>

#include <algorithm>

#include "audit/checks.h"
#include "base/strings.h"

namespace tare {
namespace {

bool is_all_zero(const WeightSource& source, const TensorInfo& tensor) {
  std::vector<std::byte> bytes(std::min(tensor.bytes(), kMiB));
  source.read_bytes(tensor.name, 0, bytes);
  return std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes);
}

// Reports a scale or zero point that no linear uses. Returns whether the tensor is such a companion of codes.
bool check_companion(const Checkpoint& checkpoint, const TensorInfo& tensor, Findings& findings) {
  static const LayoutTraits::Names kCompanions = names_in_all_layouts(&LayoutTraits::companions);
  const auto ending = std::ranges::find_if(kCompanions, [&](std::string_view name) {
    return tensor.name.size() > name.size() && tensor.name.ends_with(name);
  });
  if (ending == kCompanions.end()) return false;
  const std::string module = tensor.name.substr(0, tensor.name.size() - ending->size() - 1);
  const PackedSet& packed = checkpoint.weights->packed();
  if (packed.unexplained.contains(module)) return true;
  const auto linear = packed.linears.find(module);
  const auto leaves_it_unused = [&](const Layout* layout) { return layout->traits().unused_zeros == *ending; };
  if (linear == packed.linears.end()) {
    findings.error(tensor, checkpoint.declarations.empty()
                               ? "it is a scale or zero point, but config.json describes no quantization"
                               : "it is a scale or zero point, but its linear has no quantized weights");
  } else if (std::ranges::none_of(all_layouts(), leaves_it_unused) || !is_all_zero(*checkpoint.weights, tensor)) {
    findings.error(tensor, fmt::format("{} names {}, which has no such tensor, so engines would ignore it",
                                       file_name(checkpoint.declarations[0].file), describe(linear->second->scheme)));
  }
  return true;
}

// The copies of the embedding and the head are often left out, since engines share the model's.
void check_draft_layers(const Checkpoint& checkpoint, Findings& findings) {
  Inventory draft = checkpoint.model.draft_inventory();
  std::erase_if(draft.parameters, [&](const Parameter& parameter) {
    const auto holds_it = [&](const std::string& module) { return is_under(parameter.name, module); };
    return parameter.shape[0] == checkpoint.model.vocabulary ||
           std::ranges::none_of(checkpoint.inventory.carried_modules, holds_it);
  });
  draft.check_in(*checkpoint.weights, findings.complain());
}

}  // namespace

void audit_leftovers(const Checkpoint& checkpoint, Findings& findings) {
  const StoredWeights& weights = *checkpoint.weights;
  const Leftovers leftovers = checkpoint.inventory.leftovers(weights);
  const bool understood = checkpoint.declarations.empty() || checkpoint.declarations[0].unsupported.empty();
  std::vector<std::string> unused;
  for (const auto* names : {&leftovers.carried, &leftovers.unknown}) {
    for (const std::string& name : *names) {
      if (understood && !check_companion(checkpoint, *weights.find(name), findings) && names == &leftovers.unknown) {
        unused.push_back(name);
      }
    }
  }
  if (!unused.empty()) {
    findings.suspect(*weights.find(unused[0]),
                     "the model that config.json describes does not use these tensors: " + some_of(unused));
  }
  check_draft_layers(checkpoint, findings);
}

}  // namespace tare
