#include "pipeline/estimate/job_estimate.h"

#include <algorithm>

#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/texts/calibration.h"

namespace tare {
namespace {

// Assumes that the text has as many whole windows as the options ask for.
Workload expected_workload(const QuantizeRequest& request, const Model& model, int64_t added_tokens) {
  if (!request.text || !request.runs(model)) return {};
  request.text->require_positions(model);
  const int64_t length = request.text->window_length(model);
  const int64_t tokens = (request.text->window_count() * length) + added_tokens;
  return {tokens, std::min(tokens, std::max(length, kTokensAtOnce))};
}

struct AddedTokens {
  int64_t likely = 0;
  int64_t most = 0;
};

// Predicts how many tokens tare will add to the user's text. The figure is exact if the tokenizer is on this machine
// and the text can be read twice.
AddedTokens expected_additions(const QuantizeRequest& request, const PlannedOutput& planned) {
  const QuantizeOptions& options = request.options;
  const Model& model = planned.source->model;
  const int64_t most = planned.plan.solves() ? most_added_tokens(model) : 0;
  const int64_t lacking = std::max<int64_t>(most - expected_workload(request, model, 0).tokens, 0);
  if (most == 0 || (options.calib.empty() && lacking == 0)) return {};
  if (!is_folder(options.model) || (!options.calib.empty() && !is_file(options.calib))) return {lacking, most};
  try {
    std::vector<std::string> warnings;
    const int64_t exact = read_calibration(request, *planned.source, planned.plan, warnings).added_tokens();
    return {exact, exact};
  } catch (const Error&) {
    return {lacking, most};  // The folder may hold no more than a config.
  }
}

}  // namespace

JobEstimate estimate_job(const QuantizeRequest& request, const PlannedOutput& planned, const MixSearch* search,
                         const Resources& resources) {
  const Checkpoint& source = *planned.source;
  const AddedTokens added = expected_additions(request, planned);
  const Workload workload = expected_workload(request, source.model, added.most);
  // Gives the peak of memory, and the bytes that spill to disk.
  const auto needs_of = [&](int64_t working, int64_t activations) {
    const int64_t resident = std::min(activations, resources.store_memory(working, source.inventory));
    return std::pair(fixed_memory(working, source.inventory) + resident, activations - resident);
  };
  auto [peak, spilled] = needs_of(quantizing_memory(source, planned.layout, planned.plan, workload, resources.compute),
                                  activation_bytes(source.model, planned.plan, workload.tokens));
  const auto fits = [&](int64_t working) {
    try {
      return resources.store_memory(working, source.inventory) >= 0;
    } catch (const Error&) {
      return false;
    }
  };
  const Workload likely = expected_workload(request, source.model, added.likely);
  double other_products = search != nullptr ? search->meter().products() : 0;
  if (likely.tokens > 0 && !source.model.headless) {
    const int64_t tokens = affordable_tokens(source, planned.plan, likely.tokens, resources.compute);
    other_products += measuring_products(source, tokens, resources.compute);
    const int64_t working = output_kl_memory(planned, {tokens, std::min(tokens, kTokensAtOnce)}, resources.compute);
    // Under a cap that has no room for it, the job leaves its KL out.
    if (fits(working)) {
      peak = std::max(peak, needs_of(working, 2 * activation_bytes(source.model, Plan(), tokens)).first);
    }
  }
  const double seconds = estimate_seconds(source, planned.plan, likely, resources.compute,
                                          {planned.total_bytes(), spilled, other_products});
  int64_t disk =
      planned.total_bytes() + spilled + saved_stream_bytes(source.model, planned.plan, workload.tokens, false);
  if (search != nullptr) {
    const auto [own_peak, own_spilled] = needs_of(search->meter().working_memory(), search->meter().activation_bytes());
    peak = std::max(peak, own_peak);
    disk = std::max(disk, search->meter().disk_bytes(own_spilled));
  }
  return {peak, disk, seconds};
}

}  // namespace tare
