#include "pipeline/search/source_hessians.h"

#include <algorithm>

#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "pipeline/quantize/token_weights.h"
#include "pipeline/run/probe.h"

namespace tare {
namespace {

HessianAccumulator empty_hessian(const Site& site, DType compute) {
  return {HessianAccumulator::Wanted::kNothing, 0, site.linears[0].cols, compute};
}

void add(Matrix inputs, std::span<const float> pre_scale, std::span<const float> weights, HessianAccumulator& hessian) {
  if (!pre_scale.empty()) scale_columns(inputs, pre_scale, inputs);
  scale_rows(inputs, weights);
  hessian.add(inputs, {});
}

}  // namespace

SourceHessians::SourceHessians(const Checkpoint& source, std::span<const Batch> batches, DType compute,
                               StoreLimits& limits)
    : compute_(compute),
      loop_(source, batches, compute, limits),
      before_(batches, source.model.stream_width(), limits) {}

void SourceHessians::advance(const Step& step, Pass& pass, Progress& progress) {
  step_ = &step;
  shared_.clear();
  before_.copy_from(loop_.store(), 0, 0, loop_.batches().size());
  loop_.advance(step, pass, progress);
}

void SourceHessians::observe(const WeightSource& weights, Observer& observer) {
  Weights loaded(weights, compute_);
  Pass pass(loaded, &observer);
  Buffer spilled;
  for (size_t batch = 0; batch < loop_.batches().size(); ++batch) {
    Pass::Scratch scratch(pass);
    const ConstMatrix before = before_.read(batch, spilled);
    const Matrix rows = scratch.matrix(before.rows, before.cols);
    copy_into(before, rows);
    step_->branch->forward(step_->scope, pass, loop_.batches()[batch], rows);
  }
}

HessianAccumulator SourceHessians::sum(const Site& site, const Basis& basis) {
  HessianAccumulator hessian = empty_hessian(site, compute_);
  Weights weights(basis.floats, compute_);
  Probe probe(weights, site);
  Buffer spilled;
  for (size_t batch = 0; batch < loop_.batches().size(); ++batch) {
    const Matrix inputs = probe.inputs(before_.read(batch, spilled), [&](Pass& pass, Matrix rows) {
      step_->branch->forward(step_->scope, pass, loop_.batches()[batch], rows);
    });
    add(inputs, basis.pre_scale,
        weighs_tokens(basis.plan, site) ? inverse_rms(loop_.stream(batch, spilled)) : std::vector<float>(), hessian);
  }
  return hessian;
}

HessianAccumulator SourceHessians::of(const Site& site, const Basis& basis) {
  const auto is_transformed = [&](const Site& other) { return basis.plan.takes(other, kTransformSteps); };
  if (std::ranges::any_of(step_->parts.sites, is_transformed)) return sum(site, basis);
  auto shared = shared_.find(site.unit());
  if (shared == shared_.end()) shared = shared_.emplace(site.unit(), sum(site, basis)).first;
  return shared->second.copy();
}

HessianAccumulator SourceHessians::of(const Site& site, int64_t expert, const Basis& basis) {
  HessianAccumulator hessian = empty_hessian(site, compute_);
  Weights weights(basis.floats, compute_);
  Probe probe(weights, site);
  const ActivationStore* after = weighs_tokens(basis.plan, site) ? &loop_.store() : nullptr;
  Buffer memory;
  for (const ExpertsPass::Tokens& tokens : loop_.experts().batches_of(expert)) {
    const Matrix before = memory.device_matrix(tokens.size(), step_->scope.width);
    before_.gather(tokens.indices, before);
    const Matrix inputs = probe.inputs(
        before, [&](Pass& pass, Matrix rows) { step_->norm_and_apply_expert(pass, loop_.experts(), tokens, rows); });
    add(inputs, basis.pre_scale, expert_token_weights(*step_, tokens, after), hessian);
  }
  return hessian;
}

HessianAccumulator SourceHessians::of_head(const Site& head) {
  HessianAccumulator hessian = empty_hessian(head, compute_);
  loop_.finish();
  Buffer spilled;
  for (size_t batch = 0; batch < loop_.batches().size(); ++batch) hessian.add(loop_.final_states(batch, spilled), {});
  return hessian;
}

int64_t SourceHessians::shared_memory(const Step& step) {
  int64_t bytes = 0;
  for (const Site& site : step.parts.sites) {
    if (!is_quantizable(site.role) || site.role == Role::kExpert) continue;
    bytes += HessianAccumulator::memory(0, site.linears[0].cols, kTokensAtOnce);
  }
  return bytes;
}

}  // namespace tare
