#include "pipeline/search/sensitivity.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <unordered_map>

#include "base/lists.h"
#include "base/ranks.h"
#include "eval/metrics.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "methods/gptq.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/quantize/observations.h"
#include "pipeline/resume/activation_snapshot.h"
#include "pipeline/search/source_hessians.h"
#include "pipeline/search/trial_weights.h"

namespace tare {
namespace {

// Each trial has a stream of its own, and this many share one reading of the weights.
constexpr int64_t kTrialsAtOnce = 32;
// Two streams come before the trials': the source's, and the source's as it entered the branch.
constexpr size_t kSource = 0;
constexpr size_t kBefore = 1;
constexpr size_t kFirstTrial = 2;

// Returns the step's site that has the unit's first linear, or null.
const Site* site_in(const Step& step, const Unit& unit) {
  const auto site = std::ranges::find_if(step.parts.sites, [&](const Site& own) {
    return std::ranges::count(own.linears, unit.sites[0]->linears[0].module, &MatrixSpec::module) > 0;
  });
  return site != step.parts.sites.end() ? &*site : nullptr;
}

bool holds(const Step& step, const Unit& unit) { return site_in(step, unit) != nullptr; }

// The trials are judged on other windows than they are solved on, where there are several.
Windows alternate_windows(const Windows& text, size_t first) {
  if (text.windows.size() < 2) return text;
  Windows half{.source = text.source, .starts_with_bos = text.starts_with_bos};
  for (size_t i = first; i < text.windows.size(); i += 2) {
    half.windows.push_back(text.windows[i]);
    half.embedded.push_back(text.embedded_at(i));
  }
  return half;
}

}  // namespace

// One pass over the model, which tries some of the units.
class SensitivityMeter::Round {
 public:
  Round(const SensitivityMeter& meter, std::span<const Batch> sample, LayerLoop& loop, SourceHessians* hessians,
        std::span<const Unit> units)
      : meter_(meter),
        sample_(sample),
        loop_(loop),
        hessians_(hessians),
        units_(units),
        observations_(meter.formats_[0]) {}

  std::vector<std::vector<double>> run(const std::vector<Step>& steps, ActivationSnapshot& snapshot,
                                       Progress& progress) && {
    Weights weights(*meter_.source_.weights, meter_.compute_);
    Pass pass(weights);
    Pass observed(weights, &observations_);
    const ActivationSnapshot::Place start = snapshot.load();
    losses_ = start.figures;
    if (start.layers == 0) {
      select(kSource, 1);
      loop_.embed(pass);
      copy(kSource, kBefore);  // Every stream that a snapshot saves must have been written.
      if (units_[0].sites[0]->role == Role::kEmbedding) start_embedding_trial();
    }
    if (hessians_ != nullptr) hessians_->embed(pass);
    for (const Step& step : steps) {
      if (hessians_ != nullptr && losses_.size() < units_.size()) hessians_->advance(step, pass, no_progress_);
      if (step.layer < start.layers) continue;
      const bool starts_trials = losses_.size() < units_.size() && holds(step, units_[losses_.size()]);
      if (starts_trials) copy(kSource, kBefore);
      select(kSource, kFirstTrial + losses_.size());
      loop_.advance(step, starts_trials ? observed : pass, no_progress_);
      progress.advance(static_cast<double>(step.per_token()) * static_cast<double>(1 + losses_.size()));
      while (losses_.size() < units_.size() && holds(step, units_[losses_.size()])) start_trial(step);
      observations_.clear();
      if (step.ends_layer) snapshot.save_if_due({step.layer + 1, batch_of(kFirstTrial + losses_.size(), 0), losses_});
    }
    select(kSource, kFirstTrial + losses_.size());
    loop_.finish();
    for (size_t trial = 0; trial < losses_.size(); ++trial) {
      const double divergence = divergence_of(kFirstTrial + trial, *meter_.source_.weights);
      const double last = losses_[trial].back();
      for (double& loss : losses_[trial]) loss = last > 0 ? divergence * loss / last : 0;
      progress.advance(2.0 *
                       static_cast<double>(meter_.source_.model.vocabulary * meter_.source_.model.embedding_width));
    }
    if (losses_.size() < units_.size()) try_head();
    expect(losses_.size() == units_.size());
    return std::move(losses_);
  }

 private:
  size_t batch_of(size_t stream, size_t index) const { return (stream * sample_.size()) + index; }

  void select(size_t first, size_t count) {
    std::vector<size_t> batches(count * sample_.size());
    std::iota(batches.begin(), batches.end(), batch_of(first, 0));
    std::erase_if(batches, [&](size_t batch) { return batch / sample_.size() == kBefore; });
    loop_.select(std::move(batches));
  }

  void copy(size_t from, size_t to) {
    loop_.store().copy_from(loop_.store(), batch_of(from, 0), batch_of(to, 0), sample_.size());
  }

  // Sums each token's squared error relative to its squared norm, as it will count after the next norm.
  double error_in(size_t stream, Range columns) {
    double sum = 0;
    for (size_t index = 0; index < sample_.size(); ++index) {
      const ConstMatrix trial = loop_.store().read(batch_of(stream, index), spilled_).with_cols(columns);
      const Matrix error = error_.matrix_like(trial);
      copy_into(trial, error);
      const ConstMatrix source = loop_.store().read(batch_of(kSource, index), spilled_).with_cols(columns);
      subtract_from(error, source);
      for (const RowProducts& squares : row_products(error, source)) {
        if (squares.second > 0) sum += squares.first / squares.second;
      }
    }
    return sum;
  }

  TrialWeights trial_of(const Unit& unit, const Plan& format) {
    return {*meter_.source_.weights, unit.sites, *format.treatment_of(*unit.sites[0])->scheme, observations_};
  }

  void start_embedding_trial() {
    const TrialWeights trial = trial_of(units_[0], meter_.formats_.back());
    Weights weights(trial, meter_.compute_);
    Pass pass(weights);
    select(kFirstTrial, 1);
    loop_.embed(pass);
    losses_.push_back({1});
  }

  void try_head() {
    const Unit& unit = units_.back();
    std::vector<double>& divergences = losses_.emplace_back();
    for (const Plan& format : meter_.formats_) {
      TrialWeights trial = trial_of(unit, format);
      if (hessians_ != nullptr) trial.solve(*unit.sites[0], hessians_->of_head(*unit.sites[0]));
      divergences.push_back(divergence_of(kSource, trial));
    }
  }

  void start_trial(const Step& step) {
    const Unit& unit = units_[losses_.size()];
    const size_t stream = kFirstTrial + losses_.size();
    std::vector<double>& errors = losses_.emplace_back();
    select(stream, 1);
    for (const Plan& format : meter_.formats_) {
      TrialWeights trial = trial_of(unit, format);
      if (hessians_ != nullptr && unit.sites.size() == 1 && unit.sites[0]->role != Role::kExpert)
        trial.solve(*unit.sites[0], hessians_->of(*site_in(step, unit), {Plan(), *meter_.source_.weights}));
      Weights weights(trial, meter_.compute_);
      Pass pass(weights);
      copy(kBefore, stream);
      loop_.advance(step, pass, no_progress_);
      errors.push_back(error_in(stream, {0, step.scope.width}));
      if (step.experts != nullptr && step.experts->sums_into_side) {
        errors.back() += error_in(stream, step.experts->sum_columns(step.scope.width));
      }
    }
  }

  double divergence_of(size_t stream, const WeightSource& head) {
    const Model& model = meter_.source_.model;
    const auto states_of = [&](size_t own, const WeightSource& weights) {
      const auto states = [this, own](size_t index, Buffer& scratch) {
        return loop_.final_states(batch_of(own, index), scratch);
      };
      return FinalStates{weights, model.head(), model.logit_cap, meter_.compute_, states};
    };
    const FinalStates source = states_of(kSource, *meter_.source_.weights);
    const FinalStates trial = states_of(stream, head);
    return std::max(tare::measure(sample_, trial, &source, Ranks(), nullptr).comparison.value_or(Comparison()).kl.mean,
                    0.0);
  }

  const SensitivityMeter& meter_;
  std::span<const Batch> sample_;
  LayerLoop& loop_;
  SourceHessians* hessians_;  // This is null if the trials round to nearest.
  std::span<const Unit> units_;
  Observations observations_;
  // Each started trial has a value per format: its error in the stream, until run() scales that to KL.
  std::vector<std::vector<double>> losses_;
  Buffer spilled_;
  Buffer error_;
  Progress no_progress_{nullptr, "", 0};
};

std::vector<Unit> units_of(const Plan& plan, const Inventory& inventory) {
  std::vector<Unit> units;
  std::unordered_map<std::string_view, size_t> index;
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) == nullptr) continue;
    const auto [entry, added] = index.emplace(site.unit(), units.size());
    if (added) units.push_back({site.unit()});
    units[entry->second].sites.push_back(&site);
    units[entry->second].weights += site.weight_count();
  }
  return units;
}

int64_t SensitivityMeter::working_memory() const {
  const Workload workload{kTokens * (kTrialsAtOnce + 1), kTokens};
  int64_t solving = 0;
  for (const Unit& unit : units_) {
    const MatrixSpec& linear = unit.sites[0]->linears[0];
    if (solver_tokens() == 0 || unit.sites[0]->role == Role::kExpert) continue;
    // The branch's Hessians are kept while one is copied and solved.
    solving = std::max(solving, (3 * HessianAccumulator::memory(0, linear.cols, kTokensAtOnce)) +
                                    Solver::memory(linear.bands()[0].count, linear.cols) + unit.weights);
  }
  return solving + (2 * tare::working_memory(source_, workload, compute_)) +
         measuring_memory(source_.model.head(), kTokens);
}

int64_t SensitivityMeter::tokens() const {
  return kTokens * (int64_t{kFirstTrial} + std::min(kTrialsAtOnce, std::ssize(units_))) + (2 * solver_tokens());
}

int64_t SensitivityMeter::activation_bytes() const { return tare::activation_bytes(source_.model, Plan(), tokens()); }

double SensitivityMeter::products() const {
  const auto count = static_cast<double>(units_.size());
  double sum = count * 2 * static_cast<double>(source_.model.vocabulary * source_.model.embedding_width);
  size_t started = 0;
  for (const Step& step : steps_of(source_.model)) {
    sum += static_cast<double>(step.per_token()) * (std::ceil(count / kTrialsAtOnce) + static_cast<double>(started));
    while (started < units_.size() && holds(step, units_[started])) ++started;
  }
  // Each round takes the solver's text through half of the model, on average.
  double per_token = 0;
  for (const Step& step : steps_of(source_.model)) per_token += static_cast<double>(step.per_token());
  return (sum * kTokens) +
         (per_token * static_cast<double>(solver_tokens()) * (2 + (std::ceil(count / kTrialsAtOnce) / 2)));
}

std::vector<std::vector<double>> SensitivityMeter::measure(const Windows& text, StoreLimits limits, Resume& resume,
                                                           const ProgressSink& sink) const {
  const std::vector<Batch> sample =
      batches_of(spread_sample(solver_tokens() > 0 ? alternate_windows(text, 0) : text, kTokens));
  std::vector<Batch> calibration;
  std::optional<SourceHessians> hessians;
  if (solver_tokens() > 0) {
    calibration = batches_of(spread_sample(alternate_windows(text, 1), solver_tokens()));
    hessians.emplace(source_, calibration, compute_, limits);
  }
  std::vector<Batch> streams;
  for (size_t i = 0; i < kFirstTrial + std::min<size_t>(kTrialsAtOnce, units_.size()); ++i) append(streams, sample);
  LayerLoop loop(source_, streams, compute_, limits);
  const std::vector<Step> steps = steps_of(source_.model);
  std::vector<std::vector<double>> losses = resume.losses();
  const auto left = [&] { return std::ssize(units_) - std::ssize(losses); };
  const double work = products() / kTokens / static_cast<double>(world().count());
  Progress progress(sink, "trying formats", work,
                    work * static_cast<double>(losses.size()) / static_cast<double>(units_.size()));
  resume.save_losses(losses);  // Without a state, the snapshots would not be kept.
  while (left() > 0) {
    const Range own = world().share(std::min(left(), kTrialsAtOnce * world().count()));
    std::vector<double> found;
    const size_t first = losses.size() + own.first;
    ActivationSnapshot snapshot(limits.spill_folder / fmt::format("trials-{}-{}", first, own.count), loop.store());
    if (own.count > 0) {
      Round round(*this, sample, loop, hessians ? &*hessians : nullptr, units_.subspan(first, own.count));
      for (const std::vector<double>& unit : std::move(round).run(steps, snapshot, progress)) append(found, unit);
    }
    found = world().concatenate(found);
    for (const Range unit : cut(std::ssize(found), std::ssize(formats_)))
      losses.emplace_back(found.begin() + unit.first, found.begin() + unit.end());
    resume.save_losses(losses);
    world().wait();
    snapshot.remove();
  }
  progress.finish();
  return losses;
}

}  // namespace tare
