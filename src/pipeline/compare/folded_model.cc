#include "pipeline/compare/folded_model.h"

#include <unordered_map>
#include <unordered_set>

namespace tare {
namespace {

// An inferred model's experts may have any names, and a stack is one tensor anyway.
bool can_fold(const Site& site, const Checkpoint& source) {
  return site.role == Role::kExpert && site.linears[0].stacked == 0 && !source.model.layers.empty();
}

Checkpoint fold(const Checkpoint& whole) {
  Checkpoint folded{.folder = whole.folder,
                    .config = whole.config,
                    .declarations = whole.declarations,
                    .model = whole.model,
                    .inventory = whole.inventory,
                    .float_type = whole.float_type,
                    .stored_bytes = whole.stored_bytes,
                    .warnings = whole.warnings};
  std::unordered_set<std::string> dropped;
  std::erase_if(folded.inventory.sites, [&](const Site& site) {
    if (!can_fold(site, whole) || is_under(site.linears[0].module, site.experts_module + ".0")) return false;
    for (const MatrixSpec& linear : site.linears) dropped.insert(linear.weight_name());
    return true;
  });
  std::erase_if(folded.inventory.parameters, [&](const Parameter& kept) { return dropped.contains(kept.name); });
  TensorSet tensors(whole.folder, false);
  for (const TensorInfo& tensor : whole.weights->tensors()) {
    if (!dropped.contains(tensor.name)) tensors.add(tensor, nullptr);
  }
  folded.weights = std::make_unique<StoredWeights>(std::move(tensors));
  return folded;
}

int64_t written_bytes(const PlannedOutput& planned, const MatrixSpec& linear) {
  if (planned.plan.treatment_of(linear) == nullptr) {
    const DType type = planned.layout.kept_type(planned.source->weights->find(linear.weight_name())->dtype);
    return linear.rows * linear.cols * dtype_bytes(type);
  }
  int64_t bytes = 0;
  for (const Part& part : written_parts(planned.layout, planned.plan, linear)) bytes += part.tensor.bytes();
  return bytes;
}

}  // namespace

Checkpoint FoldedModel::open(const Opening& opening) {
  std::optional<Checkpoint>& form = forms_.at(opening.separate_experts ? 1 : 0);
  if (!form) form = fold(open_whole_(opening));
  return fold(*form);
}

int64_t FoldedModel::folded_bytes(const PlannedOutput& planned) {
  const Checkpoint& source = *planned.source;
  std::unordered_map<std::string_view, int64_t> experts;
  for (const ExpertGroup& group : source.inventory.expert_groups) experts.emplace(group.module, group.count);
  int64_t bytes = 0;
  for (const Site& site : source.inventory.sites) {
    if (!can_fold(site, source)) continue;
    for (const MatrixSpec& linear : site.linears) {
      bytes += (experts.at(site.experts_module) - 1) * written_bytes(planned, linear);
    }
  }
  return bytes;
}

}  // namespace tare
