// Decides which of a method's steps each site can take.
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "plan/plan.h"
#include "transforms/transform.h"

namespace tare {
namespace {

void drop(Plan& plan, const Site& site, MethodSteps steps) {
  for (const MatrixSpec& linear : site.linears) plan.treatments.at(linear.module).method.steps &= ~steps;
}

// Drops the transforms that do not fit a site, or that gain too little to justify changing an unquantized matrix.
void settle_transforms(Plan& plan, const Inventory& inventory) {
  std::unordered_map<const Absorber*, int> readers;
  std::unordered_set<const Absorber*> read_as_floats;
  for (const Site& site : inventory.sites) {
    ++readers[site.absorber.get()];
    if (plan.treatment_of(site) == nullptr) read_as_floats.insert(site.absorber.get());
  }
  for (const Site& site : inventory.sites) {
    const Treatment* own = plan.treatment_of(site);
    if (own == nullptr) continue;
    const Absorber* absorber = site.absorber.get();
    // Latent attention's values always come from an unquantized matrix.
    const bool made_as_floats = absorber != nullptr && absorber->linear &&
                                plan.treatment_of(*absorber->linear) == nullptr && site.role != Role::kLatentAttention;
    const bool touches_floats = made_as_floats || (absorber != nullptr && read_as_floats.contains(absorber));
    if (touches_floats && own->method.smoothing == Smoothing::kMild && !own->pre_scaled) drop(plan, site, kSmoothing);
    for (const Transform& transform : all_transforms()) {
      if (!own->method.has(transform.step)) continue;
      if (!transform.fits(site, {readers[absorber] == 1, touches_floats})) drop(plan, site, transform.step);
    }
  }
}

// A divisor is folded only if every quantized reader of the input wants that.
void settle_smoothing(Plan& plan, const Inventory& inventory) {
  std::unordered_set<const Absorber*> blocked;
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) != nullptr && !plan.takes(site, kSmoothing)) blocked.insert(site.absorber.get());
  }
  std::vector<std::string> skipped;
  for (const Site& site : inventory.sites) {
    if (!plan.takes(site, kSmoothing) || plan.treatment_of(site)->pre_scaled) continue;
    if (site.absorber && !blocked.contains(site.absorber.get())) continue;
    drop(plan, site, kSmoothing);
    if (!plan.treatment_of(site)->method.is_for_smoothing) continue;
    for (const MatrixSpec& linear : site.linears) skipped.push_back(linear.module);
  }
  if (skipped.empty()) return;
  plan.warnings.push_back("not smoothed, since nothing before them can absorb the scales: " + some_of(skipped));
}

}  // namespace

void settle_steps(Plan& plan, const Storage& storage, const Inventory& inventory) {
  for (const Site& table : plan.tables) {
    // A tied head is also the embedding, so a repair of what it outputs would harm what the model reads.
    drop(plan, table, table.role == Role::kHead ? ~(kSolver | kSecondSweep) : ~MethodSteps{0});
  }
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) == nullptr) continue;
    if (site.role == Role::kHead && plan.takes(site, kSolver) && !storage.is_gguf()) {
      plan.treatments.at(site.unit()).method = *find_method("mse");
    }
    if (site.role == Role::kHead) drop(plan, site, kSmoothing);
    if (site.role == Role::kEmbedding) drop(plan, site, ~MethodSteps{0});
    // A fit to rounded inputs shrinks the weights. Before a softmax or an activation, that costs what the fit gains.
    if (site.split != Split::kInputs && plan.treatment_of(site)->scheme->inputs) drop(plan, site, kRepair);
    if (!plan.rounds) drop(plan, site, kSolverSteps | kDistillation);
  }
  if ((plan.steps() & kTransformSteps) == 0) return;
  settle_transforms(plan, inventory);
  settle_smoothing(plan, inventory);
}

}  // namespace tare
