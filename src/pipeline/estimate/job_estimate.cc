#include "pipeline/estimate/job_estimate.h"

#include <algorithm>

#include "base/lists.h"
#include "pipeline/distill/distillation.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/run/waves.h"
#include "pipeline/texts/text_choice.h"

namespace tare {
namespace {

// Unless the text has been read, this assumes that it has as many whole windows as the options ask for.
Workload expected_workload(const QuantizeRequest& request, const Model& model, int64_t added_tokens) {
  if (!request.text || !request.runs(model)) return {};
  request.text->require_positions(model);
  const int64_t length = request.text->window_length(model);
  const std::optional<Windows>& read = *request.text->windows;
  const bool is_known = read && !request.text->file.empty();
  const int64_t tokens = (is_known ? read->tokens() : request.text->window_count() * length) + added_tokens;
  return {tokens, std::min(tokens, std::max(length, kTokensAtOnce))};
}

struct AddedTokens {
  int64_t likely = 0;
  int64_t most = 0;
  bool are_random = false;
};

// Predicts how many tokens tare will add to the user's text. The figure is exact if the tokenizer is on this machine
// and the text can be read twice.
AddedTokens expected_additions(const QuantizeRequest& request, const PlannedOutput& planned) {
  const QuantizeOptions& options = request.options;
  const std::string file = calibration_file(options.calib);
  const Model& model = planned.source->model;
  const int64_t most = planned.plan.solves() ? most_added_tokens(model) : 0;
  const int64_t lacking = std::max<int64_t>(most - expected_workload(request, model, 0).tokens, 0);
  if (most == 0 || (file.empty() && lacking == 0)) return {};
  if (!is_folder(options.model) || is_stream(file)) return {lacking, most};
  try {
    std::vector<std::string> warnings;
    const Calibration text = read_calibration(request, *planned.source, planned.plan, warnings);
    return {text.added_tokens(), text.added_tokens(), text.all.source == kRandomTopUp};
  } catch (const Error&) {
    return {lacking, most};  // The folder may hold no more than a config.
  }
}

// Raises the peaks of memory to those of writing the text.
void add_writing(const OwnText& text, const Checkpoint& source, const Resources& resources, JobEstimate& estimate) {
  const int64_t working = text.working_memory(resources.compute);
  const int64_t fixed = fixed_memory(working, source.inventory);
  const int64_t room = resources.budget.room_for_weights(fixed);
  const int64_t weights = text.weight_memory(resources.compute);
  const bool has_gpu = current_device() != nullptr;
  estimate.peak_memory = std::max(estimate.peak_memory, fixed + (has_gpu ? 0 : std::min(weights, room)));
  if (!has_gpu) return;
  estimate.peak_device_memory =
      std::max(estimate.peak_device_memory, needed_on_device(working) + std::min(weights, spare_on_device(working)));
}

}  // namespace

JobEstimate estimate_job(const QuantizeRequest& request, const PlannedOutput& planned, const MixSearch* search,
                         Resources& resources, std::vector<std::string>& warnings) {
  const Checkpoint& source = *planned.source;
  if (request.text && request.runs(source.model)) {
    const QuantizeOptions& options = request.options;
    preview_windows(*request.text, source.model, {options.model, options.revision, options.common.progress}, warnings);
  }
  const AddedTokens added = expected_additions(request, planned);
  Workload workload = expected_workload(request, source.model, added.most);
  const auto quantizing = [&] {
    return quantizing_memory(source, planned.layout, planned.plan, workload, resources.compute);
  };
  const auto most_working = [&] {
    return std::max({quantizing(), search != nullptr ? search->meter().working_memory() : 0,
                     DistillationCost(planned, resources.compute).working_memory});
  };
  resources.fit(most_working, source.inventory, warnings);
  const TextChoice choice(request, source, planned.plan,
                          {mapped(cut(added.likely, added_length(source.model)), &Range::count), added.are_random},
                          resources, expected_workload(request, source.model, 0).tokens);
  workload.tokens += choice.more_tokens();
  JobEstimate estimate{};
  // Raises the peaks of memory to those of one stage, and gives the bytes that it spills to disk.
  const auto add_stage = [&](int64_t working, int64_t activations, int64_t waves) {
    const StoreLimits limits = resources.store_limits(working, source.inventory, {});
    const int64_t on_device = std::min(activations + waves, limits.device_memory);
    const int64_t on_host = std::min(std::max<int64_t>(activations - on_device, 0) + waves, limits.memory);
    estimate.peak_memory = std::max(estimate.peak_memory, fixed_memory(working, source.inventory) + on_host);
    if (current_device() != nullptr) {
      estimate.least_device_memory = std::max(estimate.least_device_memory, needed_on_device(working));
      estimate.peak_device_memory = std::max(estimate.peak_device_memory, needed_on_device(working) + on_device);
    }
    return limits.spilled(activations);
  };
  const auto waves = [&](const Workload& text, bool solves = false) {
    return wave_memory(source.model, text, solves ? WaveWork::kSolving : WaveWork::kRunning);
  };
  const int64_t spilled = add_stage(quantizing(), activation_bytes(source.model, planned.plan, workload.tokens),
                                    waves(workload, planned.plan.solves()));
  const auto fits = [&](int64_t working) {
    try {
      return resources.store_limits(working, source.inventory, {}).memory >= 0;
    } catch (const Error&) {
      return false;
    }
  };
  const Workload likely = expected_workload(request, source.model, added.likely + choice.more_tokens());
  double other_products = search != nullptr ? search->meter().products() : 0;
  if (const OwnText* text = choice.to_write()) {
    other_products += text->products(resources.compute);
    add_writing(*text, source, resources, estimate);
  }
  int64_t distilling_disk = 0;
  if (planned.plan.distills()) {
    const DistillationCost cost(planned, resources.compute);
    for (const KeptText& piece : training_pieces(request, source, resources, warnings)) {
      if (piece.is_cached()) continue;
      other_products += piece.text().products(resources.compute);
      add_writing(piece.text(), source, resources, estimate);
    }
    const int64_t given = calibration_file(request.options.calib).empty() ? 0 : likely.tokens - added.likely;
    other_products += cost.products_per_token * static_cast<double>(request.distill_tokens() + given);
    distilling_disk =
        cost.disk + add_stage(cost.working_memory, cost.activations, waves({cost.source_tokens, kStepTokens}));
  }
  if (likely.tokens > 0 && !source.model.headless) {
    const int64_t tokens =
        affordable_tokens(source, planned.plan, likely.tokens - choice.more_tokens(), resources.compute);
    other_products += measuring_products(source, tokens, resources.compute);
    const int64_t working = output_kl_memory(planned, {tokens, std::min(tokens, kTokensAtOnce)}, resources.compute);
    // Under a cap that has no room for it, the job leaves its KL out.
    if (fits(working))
      add_stage(working, 2 * activation_bytes(source.model, Plan(), tokens), waves({tokens, kTokensAtOnce}));
  }
  estimate.seconds = estimate_seconds(source, planned.plan, likely, resources.compute,
                                      {planned.total_bytes(), spilled, other_products});
  estimate.peak_disk =
      planned.total_bytes() +
      std::max(distilling_disk, spilled + saved_stream_bytes(source.model, planned.plan, workload.tokens, false));
  if (search != nullptr) {
    const int64_t own_spilled = add_stage(search->meter().working_memory(), search->meter().activation_bytes(),
                                          waves({search->meter().tokens(), SensitivityMeter::kTokens}));
    estimate.peak_disk = std::max(estimate.peak_disk, search->meter().disk_bytes(own_spilled));
  }
  return estimate;
}

}  // namespace tare
