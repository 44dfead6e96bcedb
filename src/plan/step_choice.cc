// Decides which of a method's steps each site can take.
#include <unordered_map>
#include <unordered_set>

#include "base/strings.h"
#include "plan/plan.h"
#include "transforms/centering.h"
#include "transforms/rotation.h"

namespace tare {
namespace {

void drop(Plan& plan, const Site& site, MethodSteps steps) {
  for (const MatrixSpec& linear : site.linears) plan.treatments.at(linear.module).method.steps &= ~steps;
}

// Drops the transforms that gain too little to justify changing a matrix that stays unquantized.
void spare_floats(Plan& plan, const Inventory& inventory) {
  std::unordered_set<const Absorber*> read_as_floats;
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) == nullptr) read_as_floats.insert(site.absorber.get());
  }
  const Site* before = nullptr;
  for (const Site& site : inventory.sites) {
    if (const Treatment* own = plan.treatment_of(site); own != nullptr && site.absorber) {
      const std::optional<MatrixSpec>& producer = site.absorber->linear;
      // Latent attention's values always come from an unquantized matrix.
      const bool made_as_floats =
          producer && plan.treatment_of(*producer) == nullptr && site.role != Role::kLatentAttention;
      if (made_as_floats || read_as_floats.contains(site.absorber.get())) {
        const bool mild = own->method.smoothing == Smoothing::kMild && !own->pre_scaled;
        drop(plan, site, kRotation | kCentering | (mild ? kSmoothing : 0));
      }
    }
    if (plan.takes(site, kChannelOrder) && (before == nullptr || plan.treatment_of(*before) == nullptr)) {
      drop(plan, site, kChannelOrder);
    }
    before = &site;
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

void settle_steps(Plan& plan, const Inventory& inventory) {
  std::unordered_map<const Absorber*, int> readers;
  for (const Site& site : inventory.sites) ++readers[site.absorber.get()];
  for (const Site& site : inventory.sites) {
    if (plan.treatment_of(site) == nullptr) continue;
    if (!can_shift(site) || readers[site.absorber.get()] > 1) drop(plan, site, kCentering);
    if (site.role == Role::kHead && plan.takes(site, kSolver)) {
      plan.treatments.at(site.unit()).method = *find_method("mse");
    }
    if (site.role == Role::kHead) drop(plan, site, kSmoothing);
    if (!plan.rounds) drop(plan, site, kSolverSteps);
    if (!site.elementwise) drop(plan, site, kChannelOrder);
    if (rotation_size(site) == 0) drop(plan, site, kRotation);
  }
  spare_floats(plan, inventory);
  settle_smoothing(plan, inventory);
}

}  // namespace tare
