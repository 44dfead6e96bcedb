#include "jobs/dry_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/sizes.h"
#include "base/strings.h"
#include "io/hub.h"
#include "io/pasted_json.h"
#include "jobs/layout_choice.h"
#include "jobs/mixed_precision.h"
#include "jobs/output_report.h"
#include "jobs/summary.h"
#include "model/conventions.h"
#include "pipeline/forecast.h"

namespace tare {
namespace {

ModelOutline outline_of(const QuantizeOptions& options) {
  if (path_exists(options.model) && !is_folder(options.model)) return {read_pasted_json(options.model, 64 * kMiB)};
  return outline_model({options.model, options.revision, options.common.progress});
}

// The text is not read, so it is taken to have as many whole windows as are asked for.
Workload expected_workload(const QuantizeRequest& request, const Model& model) {
  if (!request.text || !request.runs(model)) return {};
  request.text->require_positions(model);
  const int64_t length = request.text->window_length(model);
  const int64_t tokens = request.text->window_count() * length;
  return {tokens, std::min(tokens, std::max(length, kTokensAtOnce))};
}

std::string_view format_of(const Decision& decision) {
  return decision.scheme != nullptr ? decision.scheme->name : dtype_name(decision.tensor.dtype);
}

Json tensors_json(const PlannedOutput& planned) {
  std::unordered_map<std::string_view, std::string_view> formats;
  for (const Decision& decision : planned.plan.decisions) formats.emplace(decision.tensor.name, format_of(decision));
  Json::Object tensors;
  for (const Shard& shard : planned.shards) {
    for (const TensorInfo& tensor : shard.tensors) {
      const auto format = formats.find(tensor.name);
      Json::Object entry;
      entry.reserve(4);
      entry.emplace_back("dtype", dtype_name(tensor.dtype));
      entry.emplace_back("shape", tensor.shape);
      entry.emplace_back("shard", shard.file);
      entry.emplace_back("format", format != formats.end() ? format->second : "scale");
      tensors.emplace_back(tensor.name, std::move(entry));
    }
  }
  return tensors;
}

std::string without_numbers(const std::string& name) {
  std::string general;
  for (const std::string_view part : split(name, '.')) {
    if (!general.empty()) general += '.';
    general += is_number(part) ? "*" : part;
  }
  return general;
}

// A line for each kind of tensor, over all layers and experts.
std::string tensor_table(const Plan& plan) {
  std::vector<std::pair<std::string, int64_t>> rows;
  std::unordered_map<std::string, size_t> row_of;
  for (const Decision& decision : plan.decisions) {
    const std::string label =
        fmt::format("{:<7} {}", format_of(decision), printable(without_numbers(decision.tensor.name)));
    const auto [entry, added] = row_of.emplace(label, rows.size());
    if (added) rows.emplace_back(label, 0);
    ++rows[entry->second].second;
  }
  std::string table;
  for (const auto& [label, count] : rows) table += fmt::format("{:>7}  {}\n", count, label);
  return table;
}

}  // namespace

Report dry_run(const QuantizeOptions& options, const QuantizeRequest& asked, const Resources& resources) {
  const ModelOutline outline = outline_of(options);
  const auto open = [&](const Opening& opening) {
    return outline.tensors ? open_checkpoint(outline.config, *outline.tensors, opening)
                           : imagine_checkpoint(outline.config, opening);
  };
  std::optional<Mixer> mixer;
  if (!asked.recipe.choices.empty()) mixer.emplace(asked, plan_output(asked, open), resources);
  const std::optional<Mix> mix = mixer ? std::optional(mixer->guess()) : std::nullopt;
  const QuantizeRequest& request = mix ? mix->request : asked;
  const PlannedOutput planned = plan_output(request, open);
  const Checkpoint& source = *planned.source;
  const Workload workload = expected_workload(request, source.model);
  const auto needs_of = [&](int64_t working, int64_t activations) {
    const int64_t resident = std::min(activations, resources.store_memory(working, source.inventory));
    return std::pair(fixed_memory(working, source.inventory) + resident, activations - resident);
  };
  auto [peak, spilled] = needs_of(quantizing_memory(source, planned.layout, planned.plan, workload, resources.compute),
                                  activation_bytes(source.model, planned.plan, workload.tokens));
  const double seconds = estimate_seconds(source, planned.plan, workload, resources.compute,
                                          {planned.total_bytes(), spilled, mixer ? mixer->meter().products() : 0});
  if (mixer) {
    const auto [own_peak, own_spilled] = needs_of(mixer->meter().working_memory(), mixer->meter().activation_bytes());
    peak = std::max(peak, own_peak);
    spilled = std::max(spilled, own_spilled);
  }

  Json json = plan_json(planned);
  json.set("peak_memory", peak);
  json.set("estimated_seconds", seconds);
  if (mix) json.set("mixed_precision", mix->to_json(planned));
  json.set("warnings", planned.warnings);
  json.set("tensors", tensors_json(planned));
  std::string summary = tensor_table(planned.plan);
  summary +=
      fmt::format("\nWould write {} file{} of weights\n", planned.shards.size(), planned.shards.size() == 1 ? "" : "s");
  summary += plan_summary(planned) + (mix ? mix->summary(planned) : "");
  const std::string spill = spilled > 0 ? fmt::format(", and {} on disk", format_size(spilled)) : "";
  summary += summary_line("memory", "at most " + format_size(peak) + spill);
  summary += summary_line("time", fmt::format("about {} on {} threads", format_duration(seconds), thread_count()));
  return {json.dump(2), summary + engine_summary(planned), planned.warnings};
}

}  // namespace tare
