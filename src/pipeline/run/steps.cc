#include "pipeline/run/steps.h"

#include <algorithm>

namespace tare {

void Step::norm_and_apply_expert(Pass& pass, const ExpertsPass& routed, const ExpertsPass::Tokens& tokens,
                                 Matrix rows) const {
  branch->norm.apply(scope, scope.width, pass, rows);
  routed.apply_expert(pass, tokens, routed.prepare(pass, rows));
}

int64_t Step::scratch_values(int64_t longest_batch) const {
  int64_t values = 4 * longest_batch * scope.width;
  for (const Site& site : parts.sites) {
    if (site.role == Role::kExpert) continue;
    const bool whole_sequences = site.role != Role::kMlp;
    const int64_t tokens = whole_sequences ? longest_batch : std::min(longest_batch, kTokensAtOnce);
    values += 2 * tokens * site.linears[0].cols;
    for (const MatrixSpec& linear : site.linears) values += (whole_sequences ? 2 : 1) * tokens * linear.rows;
  }
  if (experts != nullptr) values += kTokensAtOnce * 5 * (scope.width + experts->expert.width);
  return values;
}

std::vector<Step> steps_of(const Model& model) {
  std::vector<Step> steps;
  for (size_t index = 0; index < model.layers.size(); ++index) {
    for (const Branch& branch : model.layers[index]) {
      Step& step = steps.emplace_back(model.layer_scope(index), &branch, branch.block.as<Experts>());
      step.layer = static_cast<int64_t>(index);
      step.ends_layer = &branch == &model.layers[index].back();
      branch.declare(step.scope, step.parts);
      for (const Parameter& parameter : step.parts.parameters) step.stored += element_count(parameter.shape);
      if (step.experts != nullptr) step.per_expert = step.experts->weights_per_expert(model.width);
      step.common = step.stored - (step.experts != nullptr ? step.per_expert * step.experts->count : 0);
    }
  }
  return steps;
}

int64_t outputs_of(const Site& site) {
  int64_t outputs = 0;
  for (const MatrixSpec& linear : site.linears) outputs += linear.expert_rows();
  return outputs;
}

int64_t widest_ending(const Model& model) {
  int64_t widest = 0;
  for (const Step& step : steps_of(model)) {
    for (const Site& site : step.parts.sites)
      widest = std::max(widest, step.ends_with(site) ? site.linears[0].cols : 0);
  }
  return widest;
}

Workload workload_of(std::span<const Batch> batches) {
  Workload workload;
  for (const Batch& batch : batches) {
    workload.tokens += batch.size();
    workload.longest_batch = std::max(workload.longest_batch, batch.size());
  }
  return workload;
}

}  // namespace tare
