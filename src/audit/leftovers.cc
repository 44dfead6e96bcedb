#include "audit/leftovers.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/strings.h"

namespace tare {
namespace {

constexpr auto kWeightCompanions =
    std::to_array<std::string_view>({"weight_scale", "weight_scale_2", "weight_scale_inv", "weight_global_scale",
                                     "weight_zero_point", "qzeros", "scaled_zeros", "pre_quant_scale"});

bool is_all_zero(const WeightSource& source, const TensorInfo& tensor) {
  std::vector<std::byte> bytes(std::min(tensor.bytes(), kMiB));
  source.read_bytes(tensor.name, 0, bytes);
  return std::ranges::count(bytes, std::byte{0}) == std::ssize(bytes);
}

// Returns whether it was reported.
bool check_companion(const Checkpoint& checkpoint, const TensorInfo& tensor, Findings& findings) {
  const auto* ending = std::ranges::find_if(kWeightCompanions, [&](std::string_view name) {
    return tensor.name.size() > name.size() && tensor.name.ends_with(name);
  });
  if (ending == kWeightCompanions.end()) return false;
  const std::string module = tensor.name.substr(0, tensor.name.size() - ending->size() - 1);
  const PackedSet& packed = checkpoint.weights->packed();
  if (packed.unexplained.contains(module)) return true;
  const auto linear = packed.linears.find(module);
  if (linear == packed.linears.end()) {
    findings.error(tensor, checkpoint.declarations.empty()
                               ? "it belongs to a quantization, but config.json describes none"
                               : "it belongs to a quantized linear, but that has no codes");
  } else if (*ending != "weight_zero_point" || !is_all_zero(*checkpoint.weights, tensor)) {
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
    findings.suspect(*weights.find(unused[0]), "no part of the model that config.json describes: " + some_of(unused));
  }
  check_draft_layers(checkpoint, findings);
}

}  // namespace tare
