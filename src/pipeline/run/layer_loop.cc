#include "pipeline/run/layer_loop.h"

#include <numeric>

#include "base/error.h"
#include "kernels/rows.h"

namespace tare {

LayerLoop::LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute,
                     const StoreLimits& limits)
    : checkpoint_(checkpoint),
      compute_(compute),
      stream_(batches, checkpoint.model.stream_width(), limits),
      expert_inputs_(checkpoint.model.has_experts() ? batches : batches.first(0), checkpoint.model.width,
                     stream_.rest()),
      selected_(batches.size()) {
  std::iota(selected_.begin(), selected_.end(), 0);
}

void LayerLoop::run_branch(const Step& step, Pass& pass, Progress& progress) {
  const std::span<const Batch> batches = stream_.batches();
  Buffer spilled;
  for (const size_t index : selected_) {
    stream_.update(index, spilled, [&](Matrix rows) {
      step.branch->forward(step.scope, pass, batches[index], rows);
      pass.require_finite(rows.with_cols({0, step.scope.width}), step.scope.prefix);
    });
    progress.advance(static_cast<double>(step.common) * static_cast<double>(batches[index].size()));
  }
}

void LayerLoop::route(const Step& step, Pass& pass, Progress& progress) {
  const Branch& branch = *step.branch;
  expect(branch.norm && branch.only_adds());
  const int64_t width = step.scope.width;
  ExpertsPass& experts = experts_.emplace(*step.experts, branch.block.scope_in(step.scope), kTokensAtOnce);
  Buffer spilled_stream;
  Buffer spilled_inputs;
  for (const size_t index : selected_) {
    stream_.update(index, spilled_stream, [&](Matrix rows) {
      const Matrix stream = rows.with_cols({0, width});
      expert_inputs_.write(index, spilled_inputs, [&](Matrix in) {
        Pass::Scratch scratch(pass);
        const Matrix shared = scratch.matrix(in.rows, in.cols);
        branch.norm.apply(step.scope, width, pass, stream, in);
        experts.route(pass, in, stream_.first_token(index), shared, rows.with_cols({width, rows.cols - width}));
        add_into(shared, stream);
        experts.prepare(pass, in);
      });
      progress.advance(static_cast<double>(step.common) * static_cast<double>(stream.rows));
    });
  }
}

void LayerLoop::advance_common(const Step& step, Pass& pass, Progress& progress) {
  if (step.experts != nullptr) return route(step, pass, progress);
  run_branch(step, pass, progress);
}

void LayerLoop::advance_experts(const Step& step, Range experts, Pass& pass, Progress& progress) {
  Buffer spilled;
  for (int64_t expert = experts.first; expert < experts.end(); ++expert) {
    const auto gather = [&](std::span<const int64_t> tokens, Matrix rows) { expert_inputs_.gather(tokens, rows); };
    const auto scatter_add = [&](std::span<const int64_t> tokens, ConstMatrix rows) {
      pass.require_finite(rows, experts_->scope().name("experts." + std::to_string(expert)));
      stream_.scatter_add(tokens, rows, step.experts->sum_columns(step.scope.width).first, spilled);
      progress.advance(static_cast<double>(step.per_expert) * static_cast<double>(rows.rows));
    };
    pass.weights().release();
    experts_->run_expert(pass, expert, {gather, scatter_add});
  }
}

void LayerLoop::embed(Pass& pass) {
  const Model& model = checkpoint_.model;
  Buffer spilled;
  for (const size_t index : selected_) {
    stream_.write(index, spilled, [&](Matrix rows) { model.embed(pass, batches()[index], rows); });
  }
}

void LayerLoop::advance(const Step& step, Pass& pass, Progress& progress) {
  advance_common(step, pass, progress);
  if (step.experts != nullptr) advance_experts(step, {0, step.experts->count}, pass, progress);
  pass.weights().release();
}

void LayerLoop::run(const Hooks& hooks, const ProgressSink& sink, const std::string& task) {
  const Model& model = checkpoint_.model;
  const std::vector<Step> steps = steps_of(model);
  // Loading and rounding a weight take about as long as this many tokens take through it.
  constexpr double kFixedCost = 512;
  const auto tokens = static_cast<double>(workload_of(batches()).tokens);
  double work = 0;
  double done = 0;
  for (const Step& step : steps) {
    work += (static_cast<double>(step.per_token()) * tokens) + (static_cast<double>(step.stored) * kFixedCost);
    if (step.layer < hooks.first_layer) done = work;
  }
  Progress progress(sink, task, work, done);

  Weights weights(hooks.weights != nullptr ? *hooks.weights : *checkpoint_.weights, compute_);
  Pass pass(weights, hooks.observer);
  if (hooks.first_layer == 0) embed(pass);
  for (const Step& step : steps) {
    if (step.layer < hooks.first_layer) continue;
    if (hooks.before_branch) hooks.before_branch(step);
    advance(step, pass, progress);
    if (hooks.after_branch) hooks.after_branch(step);
    progress.advance(static_cast<double>(step.stored) * kFixedCost);
  }
  expert_inputs_ = ActivationStore({}, model.width, stream_.rest());
  progress.finish();
}

void LayerLoop::finish() {
  const Model& model = checkpoint_.model;
  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights);
  Buffer spilled;
  for (const size_t index : selected_) {
    stream_.update(index, spilled, [&](Matrix rows) {
      const Matrix states = rows.with_cols({0, model.embedding_width});
      model.finish(pass, rows.with_cols({0, model.width}), states);
      pass.require_finite(states, "the final norm");
    });
  }
}

FinalStates LayerLoop::finish_for_head() {
  finish();
  return {*checkpoint_.weights, checkpoint_.model.head(), checkpoint_.model.logit_cap, compute_,
          [this](size_t batch, Buffer& scratch) { return final_states(batch, scratch); }};
}

ConstMatrix LayerLoop::final_states(size_t batch, Buffer& scratch) const {
  return stream_.read(batch, scratch).with_cols({0, checkpoint_.model.embedding_width});
}

}  // namespace tare
