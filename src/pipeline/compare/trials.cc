// Measures the KL of each of compare's candidates, in one pass over the model and without writing a checkpoint.
#include "pipeline/compare/candidates.h"

#include <algorithm>
#include <deque>

#include "base/disk_space.h"
#include "base/lists.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/evaluate/text_pass.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/search/scheme_trials.h"
#include "pipeline/texts/calibration.h"

namespace tare {
namespace {

// The scored tokens are short pieces from all over the text that `eval` takes by default.
constexpr int64_t kScoredTokens = 4096;
constexpr int64_t kEvaluationTokens = 16384;
constexpr int64_t kFewestCalibrationTokens = 8192;

// Gives each linear the inputs that the engine would multiply it by.
void round_inputs_as(const Engine& engine, const Claims& claims, const Inventory& inventory, Plan& plan) {
  for (const Site& site : inventory.sites) {
    const Treatment* treatment = plan.treatment_of(site);
    if (treatment == nullptr) continue;
    const auto use = std::ranges::find_if(claims.usage.uses, [&](const Use& kind) {
      return kind.role == site.role && kind.name == leaf_of(site.linears[0].module) &&
             kind.cols == site.linears[0].cols;
    });
    expect(use != claims.usage.uses.end());
    const Product product = engine.product(*use, claims.usage, *claims.gpu);
    Scheme scheme = *treatment->scheme;
    scheme.inputs = product.inputs;
    if (scheme.inputs && product.power_of_two) scheme.inputs->power_of_two = true;
    const Scheme* run = plan.add_scheme(scheme);
    for (const MatrixSpec& linear : site.linears) plan.treatments.at(linear.module).scheme = run;
  }
}

// Before Blackwell, for example, NVFP4 runs as W4A16_NVFP4. One trial then serves both, so no noise sets them apart.
// A trial makes no repair.
bool computes_alike(const Plan& first, const Plan& second) {
  return first.treatments.size() == second.treatments.size() &&
         std::ranges::all_of(first.treatments, [&](const auto& entry) {
           const Treatment& own = entry.second;
           const Treatment* other = second.treatment_of(MatrixSpec{entry.first});
           return other != nullptr && same_grid(*own.scheme, *other->scheme) &&
                  (own.method.steps | kRepair) == (other->method.steps | kRepair) &&
                  (own.pre_scaled == other->pre_scaled || !own.method.has(kSmoothing));
         });
}

// The trials that share one opened model. Only Llama 4 needs two, since some layouts split its stacked experts.
struct TrialGroup {
  std::shared_ptr<const Checkpoint> source;
  std::deque<Plan> plans;
  std::vector<std::pair<Candidate*, size_t>> rows;  // Each candidate comes with the index of its plan.

  void add(Candidate& candidate, Plan plan) {
    const auto alike = std::ranges::find_if(plans, [&](const Plan& other) { return computes_alike(plan, other); });
    rows.emplace_back(&candidate, alike - plans.begin());
    if (alike == plans.end()) plans.push_back(std::move(plan));
  }
};

std::deque<TrialGroup> plan_trials(const Path& folder, std::vector<Candidate>& candidates) {
  std::deque<TrialGroup> groups;
  for (Candidate& candidate : candidates) {
    const QuantizeRequest request(candidate.job);
    PlannedOutput planned =
        plan_output(request, [&](const Opening& opening) { return open_checkpoint(folder, opening); });
    const Inventory& inventory = planned.source->inventory;
    candidate.computed_as = engine_to_follow(planned.claims, request.targets);
    if (candidate.computed_as != nullptr)
      round_inputs_as(*candidate.computed_as, planned.claims, inventory, planned.plan);
    const auto alike = std::ranges::find(groups, inventory.sites.size(),
                                         [](const TrialGroup& group) { return group.source->inventory.sites.size(); });
    (alike != groups.end() ? *alike : groups.emplace_back(planned.source)).add(candidate, std::move(planned.plan));
  }
  return groups;
}

TrialTexts read_texts(const TrialGroup& group, std::vector<std::string>& warnings) {
  const Checkpoint& source = *group.source;
  const Calibration text = read_calibration(QuantizeRequest(group.rows[0].first->job), source, group.plans[0], warnings,
                                            [](int64_t /*calibrated*/) { return kEvaluationTokens; });
  TrialTexts texts{text.own, text.held_out.value_or(Windows())};
  // A wider model's Hessians take more tokens to estimate.
  texts.calibration = spread_sample(text.all, std::max(kFewestCalibrationTokens, most_added_tokens(source.model)));
  texts.calibration.source = text.own.source;
  texts.held_out = spread_sample(texts.held_out, kScoredTokens);
  return texts;
}

}  // namespace

TrialTexts measure_candidates(const Path& folder, Resources& resources, const ProgressSink& progress, Shortlist& list) {
  const std::deque<TrialGroup> groups = plan_trials(folder, list.candidates);
  TrialTexts texts = read_texts(groups[0], list.warnings);
  // fixed_memory counts only one source with one plan, so the other plans are counted here.
  int64_t planning = 0;
  for (const TrialGroup& group : groups) {
    planning += tensor_memory(std::ssize(group.source->inventory.parameters) * (std::ssize(group.plans) + 1));
  }
  for (const TrialGroup& group : groups) {
    const auto make_trials = [&] {
      return SchemeTrials(*group.source, mapped(group.plans, [](const Plan& plan) { return &plan; }),
                          {batches_of(texts.calibration), batches_of(texts.held_out)}, resources.compute);
    };
    resources.fit([&] { return make_trials().working_memory() + planning; }, group.source->inventory, list.warnings);
    const SchemeTrials trials = make_trials();
    const int64_t working = trials.working_memory();
    const StoreLimits limits{
        resources.budget.spare_after(fixed_memory(working + planning, group.source->inventory), "pass --dry-run"),
        spill_folder(), spare_on_device(working)};
    require_disk_space(spill_folder(), limits.spilled(trials.activation_bytes()), "the comparison",
                       "set TMPDIR to another disk, or raise --max-memory");
    resources.announce(list.warnings);
    const std::vector<TrialResult> results = trials.run(limits, progress);
    for (const auto& [candidate, plan] : group.rows) {
      candidate->measured = results[plan].comparison;
      if (!candidate->measured) list.ruled_out.push_back({candidate->job.algo, results[plan].failure});
    }
  }
  std::erase_if(list.candidates, [](const Candidate& candidate) { return !candidate.measured; });
  return texts;
}

}  // namespace tare
