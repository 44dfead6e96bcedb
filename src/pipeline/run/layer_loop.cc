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
                     {limits.memory - stream_.memory(), limits.spill_folder}),
      selected_(batches.size()) {
  std::iota(selected_.begin(), selected_.end(), 0);
}

void LayerLoop::run_branch(const Step& step, Pass& pass, Progress& progress) {
  const std::span<const Batch> batches = stream_.batches();
  for (const size_t index : selected_) {
    stream_.update(index, [&](Matrix rows) {
      step.branch->forward(step.scope, pass, batches[index], rows);
      pass.require_finite(rows.with_cols({0, step.scope.width}), step.scope.prefix);
    });
    progress.advance(static_cast<double>(step.common) * static_cast<double>(batches[index].size()));
  }
}

void LayerLoop::route(const Step& step, Pass& pass, Progress& progress) {
  const Branch& branch = *step.branch;
  expect(branch.norm && branch.only_adds());
  const Scope scope = branch.block.scope_in(step.scope);
  assignments_.assign(step.experts->count, {});
  for (const size_t index : selected_) {
    stream_.update(index, [&](Matrix rows) {
      const Matrix stream = rows.with_cols({0, scope.width});
      if (step.experts->sums_into_notes) set_to_zero(rows.with_cols(step.experts->sum_columns(scope.width)));
      expert_inputs_.write(index, [&](Matrix in) {
        Pass::Scratch scratch(pass);
        const Matrix shared = scratch.matrix(in.rows, in.cols);
        branch.norm.apply(step.scope, scope.width, pass, stream, in);
        step.experts->route(scope, pass, in, stream_.first_token(index), assignments_, shared);
        add_into(shared, stream);
        step.experts->prepare(scope, pass, in);
      });
      progress.advance(static_cast<double>(step.common) * static_cast<double>(stream.rows));
    });
  }
}

void LayerLoop::gather_expert_inputs(std::span<const Choice> choices, Matrix rows) const {
  expert_inputs_.gather([&](int64_t row) { return choices[row].token; }, rows);
}

void LayerLoop::run_expert(const Step& step, int64_t expert, Pass& pass, Progress& progress) {
  const Scope scope = step.branch->block.scope_in(step.scope);
  const Range sums = step.experts->sum_columns(scope.width);
  pass.weights().release();
  for (const Range part : cut(std::ssize(choices_of(expert)), kTokensAtOnce)) {
    const std::span<const Choice> choices = choices_of(expert).subspan(part.first, part.count);
    Pass::Scratch scratch(pass);
    const Matrix rows = scratch.matrix(part.count, sums.count);
    gather_expert_inputs(choices, rows);
    step.experts->run_expert(scope, pass, expert, choices, rows);
    pass.require_finite(rows, scope.name("experts." + std::to_string(expert)));
    stream_.scatter_add([&](int64_t row) { return choices[row].token; }, rows, sums.first);
    progress.advance(static_cast<double>(step.per_expert) * static_cast<double>(part.count));
  }
}

void LayerLoop::embed(Pass& pass) {
  const Model& model = checkpoint_.model;
  for (const size_t index : selected_) {
    stream_.write(index, [&](Matrix rows) { model.embed(pass, batches()[index], rows); });
  }
}

void LayerLoop::advance(const Step& step, Pass& pass, Progress& progress) {
  if (step.experts != nullptr) {
    route(step, pass, progress);
    for (int64_t expert = 0; expert < step.experts->count; ++expert) run_expert(step, expert, pass, progress);
  } else {
    run_branch(step, pass, progress);
  }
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
  expert_inputs_ = ActivationStore({}, model.width, {});
  progress.finish();
}

void LayerLoop::finish() {
  const Model& model = checkpoint_.model;
  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights);
  for (const size_t index : selected_) {
    stream_.update(index, [&](Matrix rows) {
      const Matrix states = rows.with_cols({0, model.embedding_width});
      model.finish(pass, rows.with_cols({0, model.width}), states);
      pass.require_finite(states, "the final norm");
    });
  }
}

FinalStates LayerLoop::finish_for_head() {
  finish();
  return {*checkpoint_.weights, checkpoint_.model.head(), checkpoint_.model.logit_cap, compute_,
          [this](size_t batch) { return final_states(batch); }};
}

ConstMatrix LayerLoop::final_states(size_t batch) {
  return stream_.read(batch).with_cols({0, checkpoint_.model.embedding_width});
}

}  // namespace tare
