#include "pipeline/run/layer_loop.h"

#include <numeric>

#include "base/error.h"
#include "base/threads.h"
#include "kernels/convert.h"
#include "kernels/rows.h"

namespace tare {

namespace {

double work_of(const Step& step, const Batch& batch) {
  return static_cast<double>(step.common) * static_cast<double>(batch.size());
}

}  // namespace

LayerLoop::LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute, StoreLimits& limits)
    : checkpoint_(checkpoint),
      compute_(compute),
      limits_(limits),
      stream_(batches, checkpoint.model.stream_width(), limits),
      expert_inputs_(checkpoint.model.has_experts() ? batches : batches.first(0), checkpoint.model.width, limits),
      selected_(batches.size()),
      longest_batch_(workload_of(batches).longest_batch) {
  std::iota(selected_.begin(), selected_.end(), 0);
}

void LayerLoop::for_each_batch(const Step& step, Pass& pass, const std::function<void(size_t, Pass&)>& work,
                               const std::function<void(size_t)>& done) {
  Observer* const observer = pass.observer();
  std::deque<Pass> others;
  for (const Range wave : waves(step, WaveWork::kRunning)) {
    while (std::ssize(others) + 1 < wave.count) others.emplace_back(pass.weights());
    std::vector<std::unique_ptr<Observer>> forks(wave.count);
    parallel_jobs(wave.count, [&](int64_t job) {
      Pass& own = job == 0 ? pass : others[job - 1];
      if (observer != nullptr) forks[job] = observer->fork();
      const Pass::Watch watch(own, forks[job].get());
      work(selected_[wave.first + job], own);
    });
    for (int64_t job = 0; job < wave.count; ++job) {
      if (observer != nullptr) observer->join(*forks[job]);
      if (done) done(selected_[wave.first + job]);
    }
  }
}

void LayerLoop::run_branch(const Step& step, Pass& pass, Progress& progress) {
  const auto run = [&](size_t index, Pass& own) {
    Pass::Scratch scratch(own);
    stream_.update(index, scratch.buffer(), [&](Matrix rows) {
      step.branch->forward(step.scope, own, batches()[index], rows);
      own.require_finite(rows.with_cols({0, step.scope.width}), step.scope.prefix);
    });
  };
  for_each_batch(step, pass, run, [&](size_t index) { progress.advance(work_of(step, batches()[index])); });
}

void LayerLoop::route(const Step& step, Pass& pass, Progress& progress) {
  const Branch& branch = *step.branch;
  expect(branch.norm && branch.only_adds());
  const int64_t width = step.scope.width;
  const ExpertsPass unrouted = experts_.emplace(*step.experts, branch.block.scope_in(step.scope), kTokensAtOnce);
  std::vector<std::optional<ExpertsPass>> routed(batches().size());
  const auto run = [&](size_t index, Pass& own) {
    ExpertsPass& experts = routed[index].emplace(unrouted);
    Pass::Scratch scratch(own);
    stream_.update(index, scratch.buffer(), [&](Matrix rows) {
      const Matrix stream = rows.with_cols({0, width});
      expert_inputs_.write(index, scratch.buffer(), [&](Matrix in) {
        const Matrix shared = scratch.matrix(in.rows, in.cols);
        branch.norm.apply(step.scope, width, own, stream, in);
        experts.route(own, in, batches()[index].tokens, stream_.first_token(index), shared,
                      rows.with_cols({width, rows.cols - width}));
        add_into(shared, stream);
        experts.prepare(own, in);
      });
    });
  };
  for_each_batch(step, pass, run, [&](size_t index) {
    experts_->append(*routed[index]);
    routed[index].reset();
    progress.advance(work_of(step, batches()[index]));
  });
}

void LayerLoop::advance_common(const Step& step, Pass& pass, Progress& progress) {
  if (step.experts != nullptr) return route(step, pass, progress);
  run_branch(step, pass, progress);
}

std::unique_ptr<Observer> LayerLoop::run_expert(int64_t expert, Pass& pass, const Observer* observer,
                                                const ExpertOutputs& take) const {
  std::unique_ptr<Observer> fork = observer != nullptr ? observer->fork() : nullptr;
  const Pass::Watch watch(pass, fork.get());
  const auto gather = [&](std::span<const int64_t> tokens, Matrix rows) { expert_inputs_.gather(tokens, rows); };
  const auto check_and_take = [&](std::span<const int64_t> tokens, ConstMatrix rows) {
    pass.require_finite(rows, experts_->scope().name("experts." + std::to_string(expert)));
    take(tokens, rows);
  };
  experts_->run_expert(pass, expert, {gather, check_and_take});
  return fork;
}

std::vector<std::unique_ptr<Observer>> LayerLoop::run_side_by_side(Range wave, int64_t width, Pass& pass,
                                                                   const ExpertOutputs& take) const {
  std::vector<std::unique_ptr<Observer>> forks(wave.count);
  std::vector<Buffer> memory(wave.count);
  std::vector<Matrix> outputs(wave.count);
  run_wave(*experts_, wave, [&](int64_t expert) {
    const int64_t index = expert - wave.first;
    const std::span<const int64_t> all = experts_->tokens_of(expert);
    outputs[index] = memory[index].device_matrix(std::ssize(all), width);
    Weights weights(pass.weights().source(), compute_);
    Pass own(weights);
    forks[index] = run_expert(expert, own, pass.observer(), [&](std::span<const int64_t> tokens, ConstMatrix rows) {
      copy_into(rows, outputs[index].with_rows({tokens.data() - all.data(), rows.rows}));
    });
  });
  for (int64_t index = 0; index < wave.count; ++index) {
    // Tokens that have spilled pass through memory, so they go a batch at a time.
    for (const Range rows :
         cut(outputs[index].rows, stream_.spilled_bytes() > 0 ? kTokensAtOnce : outputs[index].rows)) {
      take(experts_->tokens_of(wave.first + index).subspan(rows.first, rows.count), outputs[index].with_rows(rows));
    }
  }
  // Giving pages back takes time too.
  if (current_device() == nullptr) parallel_tasks(wave.count, [&](int64_t index) { memory[index] = {}; });
  return forks;
}

void LayerLoop::advance_experts(const Step& step, Range experts, Pass& pass, Progress& progress) {
  const Range columns = step.experts->sum_columns(step.scope.width);
  Observer* const observer = pass.observer();
  Buffer spilled;
  const auto add = [&](std::span<const int64_t> tokens, ConstMatrix rows) {
    stream_.scatter_add(tokens, rows, columns.first, spilled);
    progress.advance(static_cast<double>(step.per_expert) * static_cast<double>(rows.rows));
  };
  for (const Range wave : waves(step, experts, WaveWork::kRunning)) {
    pass.weights().release();
    std::vector<std::unique_ptr<Observer>> forks(wave.count);
    if (wave.count == 1) {
      forks[0] = run_expert(wave.first, pass, observer, add);
    } else {
      forks = run_side_by_side(wave, columns.count, pass, add);
    }
    for (const std::unique_ptr<Observer>& fork : forks) {
      if (fork) observer->join(*fork);
    }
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
  limits_.memory += expert_inputs_.memory();
  limits_.device_memory += expert_inputs_.device_memory();
  expert_inputs_ = ActivationStore({}, model.width, limits_);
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
