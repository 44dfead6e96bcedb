#include "pipeline/search/scheme_trials.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <span>
#include <utility>

#include "base/error.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/quantize/quantizer.h"
#include "pipeline/quantize/rounded_weights.h"
#include "pipeline/search/source_hessians.h"

namespace tare {
namespace {

struct ObserverGroup final : Observer {
  void see_input(const Site& site, ConstMatrix rows) override {
    for (Observer* observer : members) observer->see_input(site, rows);
  }
  void see_cache(const CacheSpec& cache, ConstMatrix keys, ConstMatrix values) override {
    for (Observer* observer : members) observer->see_cache(cache, keys, values);
  }
  void see_routed(const std::string& /*experts_module*/, int64_t /*expert*/, int64_t /*tokens*/) override {}

  std::unique_ptr<Observer> fork() const override {
    auto group = std::make_unique<ObserverGroup>();
    for (const Observer* observer : members)
      group->members.push_back(group->forks.emplace_back(observer->fork()).get());
    return group;
  }
  void join(const Observer& fork) override {
    for (size_t i = 0; i < members.size(); ++i) members[i]->join(*static_cast<const ObserverGroup&>(fork).members[i]);
  }

  std::vector<Observer*> members;
  std::vector<std::unique_ptr<Observer>> forks;  // A fork owns its members.
};

// Takes one plan's held-out text through a branch. `loop` must have that text selected.
class TrialStream final : public QuantizedStream {
 public:
  TrialStream(const Plan& plan, SourceHessians& hessians, LayerLoop& loop, DType compute, Progress& heartbeat)
      : QuantizedStream(plan, compute), hessians_(hessians), loop_(loop), heartbeat_(heartbeat) {}

  HessianAccumulator hessian_of(const Site& site) override {
    return hessians_.of(site, {plan_, *floats_, rounded_->read_scales(site.linears[0]).pre_quant_scale});
  }
  HessianAccumulator hessian_of(const Site& site, int64_t expert) override {
    return hessians_.of(site, expert, {plan_, *floats_, rounded_->read_scales(site.linears[0]).pre_quant_scale});
  }

 private:
  LayerLoop& loop() override { return loop_; }
  Progress& heartbeat() override { return heartbeat_; }

  SourceHessians& hessians_;
  LayerLoop& loop_;
  Progress& heartbeat_;
};

bool takes_any(const Plan& plan, const Step& step, MethodSteps steps) {
  return std::ranges::any_of(step.parts.sites, [&](const Site& site) { return plan.takes(site, steps); });
}

std::vector<Batch> repeated(const std::vector<Batch>& batches, size_t times) {
  std::vector<Batch> all;
  for (size_t i = 0; i < times; ++i) all.insert(all.end(), batches.begin(), batches.end());
  return all;
}

}  // namespace

// The loop holds the held-out text once for each plan, and last for the source.
class SchemeTrials::Run {
 public:
  Run(const SchemeTrials& trials, StoreLimits& limits, const ProgressSink& sink)
      : source_(trials.source_),
        plans_(trials.plans_),
        text_(trials.texts_.held_out),
        compute_(trials.compute_),
        streams_(repeated(text_, plans_.size() + 1)),
        hessians_(source_, trials.texts_.calibration, compute_, limits),
        loop_(source_, streams_, compute_, limits),
        results_(plans_.size()),
        pulse_(sink),
        heartbeat_([this](const ProgressUpdate& /*update*/) { pulse_.beat(); }, "", 0) {}

  std::vector<TrialResult> finish() && {
    const std::vector<Step> steps = steps_of(source_.model);
    double stored = 0;
    for (const Step& step : steps) stored += static_cast<double>(step.stored);
    Progress progress(pulse_.sink(), "trying schemes", stored * static_cast<double>(plans_.size()));
    with_source(nullptr, [&](Pass& pass) {
      hessians_.embed(pass);
      loop_.embed(pass);
    });
    for (const Step& step : steps) advance(step, progress);
    progress.finish();
    score();
    return std::move(results_);
  }

 private:
  size_t source_stream() const { return plans_.size(); }

  void select(size_t stream) {
    std::vector<size_t> batches(text_.size());
    std::iota(batches.begin(), batches.end(), stream * text_.size());
    loop_.select(std::move(batches));
  }

  void with_source(Observer* observer, const std::function<void(Pass&)>& run) const {
    Weights weights(*source_.weights, compute_);
    Pass pass(weights, observer);
    run(pass);
  }

  // A scheme under which the model overflows must not cost the others their result.
  void attempt(size_t trial, const std::function<void()>& work) {
    if (!results_[trial].failure.empty()) return;
    try {
      select(trial);
      work();
    } catch (const Error& error) {
      if (error.problem().fault != Fault::kInput) throw;
      results_[trial].failure = error.problem().place + ": " + error.problem().cause;
    }
  }

  void advance(const Step& step, Progress& progress) {
    // The quantizers last for one branch, so that only one holds its buffers at a time.
    std::vector<std::unique_ptr<Quantizer>> quantizers;
    ObserverGroup observers;
    for (const Plan* plan : plans_) {
      const Subject branch{source_.model, step.parts, *source_.weights, source_.float_type};
      quantizers.push_back(std::make_unique<Quantizer>(*plan, branch, [](const LayerResult& /*result*/) {}));
      quantizers.back()->start(step.parts);
      if (!takes_any(*plan, step, kTransformSteps & ~kSurveyingSteps))
        observers.members.push_back(&quantizers.back()->observer());
    }
    with_source(&observers, [&](Pass& pass) { hessians_.advance(step, pass, heartbeat_); });
    select(source_stream());
    with_source(nullptr, [&](Pass& pass) { loop_.advance(step, pass, heartbeat_); });
    for (size_t trial = 0; trial < plans_.size(); ++trial) {
      const std::unique_ptr<Quantizer> quantizer = std::move(quantizers[trial]);
      attempt(trial, [&] {
        if (takes_any(*plans_[trial], step, kTransformSteps & ~kSurveyingSteps))
          hessians_.observe(quantizer->weights(), quantizer->observer());
        TrialStream stream(*plans_[trial], hessians_, loop_, compute_, heartbeat_);
        stream.start(step);
        quantizer->finish(step.parts, &stream);
      });
      progress.advance(static_cast<double>(step.stored));
    }
  }

  FinalStates::States states_of(size_t stream) {
    return [this, stream](size_t batch, Buffer& scratch) {
      return loop_.final_states((stream * text_.size()) + batch, scratch);
    };
  }

  void score() {
    std::vector<TrialResult*> succeeded;
    std::vector<FinalStates::States> states;
    for (size_t trial = 0; trial < plans_.size(); ++trial) {
      attempt(trial, [&] {
        loop_.finish();
        succeeded.push_back(&results_[trial]);
        states.push_back(states_of(trial));
      });
    }
    select(source_stream());
    loop_.finish();
    const Model& model = source_.model;
    const FinalStates source{*source_.weights, model.head(), model.logit_cap, compute_, states_of(source_stream())};
    const std::vector<Comparison> comparisons = compare_each(text_, states, source, pulse_.sink());
    for (size_t i = 0; i < succeeded.size(); ++i) succeeded[i]->comparison = comparisons[i];
  }

  const Checkpoint& source_;
  std::span<const Plan* const> plans_;
  const std::vector<Batch>& text_;
  DType compute_;
  std::vector<Batch> streams_;
  SourceHessians hessians_;
  LayerLoop loop_;
  std::vector<TrialResult> results_;
  Heartbeat pulse_;
  Progress heartbeat_;  // This only lets the sink cancel the job.
};

SchemeTrials::SchemeTrials(const Checkpoint& source, std::vector<const Plan*> plans, Texts texts, DType compute)
    : source_(source), plans_(std::move(plans)), texts_(std::move(texts)), compute_(compute) {}

int64_t SchemeTrials::working_memory() const {
  const Workload calibration = workload_of(texts_.calibration);
  const Workload held_out = workload_of(texts_.held_out);
  const int64_t scored = held_out.tokens * (std::ssize(plans_) + 1);
  const Workload all{calibration.tokens + scored, std::max(calibration.longest_batch, held_out.longest_batch)};
  int64_t rounding = 0;
  for (const Plan* plan : plans_) {
    rounding = std::max(rounding, quantizing_memory(source_, plain_layout(), *plan, all, compute_));
  }
  int64_t shared = 0;
  for (const Step& step : steps_of(source_.model)) {
    int64_t observed = 0;
    for (const Plan* plan : plans_) observed += Observations::memory(*plan, step.parts);
    shared = std::max(shared, SourceHessians::shared_memory(step) + observed);
  }
  const int64_t scoring = tare::working_memory(source_, all, compute_) + measuring_memory(source_.model.head(), scored);
  return shared + std::max(rounding, scoring);
}

int64_t SchemeTrials::activation_bytes() const {
  const int64_t calibration = workload_of(texts_.calibration).tokens;
  const int64_t held_out = workload_of(texts_.held_out).tokens * (std::ssize(plans_) + 1);
  return tare::activation_bytes(source_.model, Plan(), (2 * calibration) + held_out);
}

std::vector<TrialResult> SchemeTrials::run(StoreLimits limits, const ProgressSink& sink) const {
  return Run(*this, limits, sink).finish();
}

}  // namespace tare
