#include "jobs/dry_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/name_pattern.h"
#include "base/sizes.h"
#include "hub/hub.h"
#include "io/pasted_json.h"
#include "jobs/mixed_precision.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/planning/layout_choice.h"
#include "pipeline/texts/calibration.h"
#include "report/claims_report.h"
#include "report/output_report.h"
#include "report/summary.h"

namespace tare {
namespace {

// The text is taken to have as many whole windows as are asked for.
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

// The figure is exact where the tokenizer is at hand and the text can be read twice.
AddedTokens expected_additions(const QuantizeOptions& options, const QuantizeRequest& request,
                               const PlannedOutput& planned) {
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

std::string_view format_of(const Decision& decision) {
  return decision.scheme != nullptr ? decision.scheme->name : dtype_name(decision.tensor.dtype);
}

// Of the output's tensor that holds the codes or the floats.
std::string values_name(const PlannedOutput& planned, const Decision& decision) {
  if (decision.scheme == nullptr || !decision.matrix) return decision.tensor.name;
  const std::vector<Part> parts = written_parts(planned.layout, planned.plan, *decision.matrix);
  return std::ranges::find(parts, Content::kCodes, &Part::content)->tensor.name;
}

Json tensors_json(const PlannedOutput& planned) {
  std::unordered_map<std::string, std::string_view> formats;
  for (const Decision& decision : planned.plan.decisions)
    formats.emplace(values_name(planned, decision), format_of(decision));
  JsonObject tensors;
  for (const Shard& shard : planned.shards) {
    for (const TensorInfo& tensor : shard.tensors) {
      const auto format = formats.find(tensor.name);
      JsonObject entry;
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

// A line for each kind of tensor, over all layers and experts.
std::string tensor_table(const Plan& plan) {
  std::vector<std::pair<std::string, int64_t>> rows;
  std::unordered_map<std::string, size_t> row_of;
  for (const Decision& decision : plan.decisions) {
    const std::string label =
        fmt::format("{:<7} {}", format_of(decision), printable(NamePattern(decision.tensor.name).text));
    const auto [entry, added] = row_of.emplace(label, rows.size());
    if (added) rows.emplace_back(label, 0);
    ++rows[entry->second].second;
  }
  std::string table;
  for (const auto& [label, count] : rows) table += fmt::format("{:>7}  {}\n", count, label);
  return table;
}

}  // namespace

ModelOutline outline_of(const ModelRequest& request) {
  if (path_exists(request.name) && !is_folder(request.name)) return {read_pasted_json(request.name, 64 * kMiB)};
  return outline_model(request);
}

Checkpoint open_outline(const ModelOutline& outline, const Opening& opening) {
  return outline.tensors ? open_checkpoint(outline.config, *outline.tensors, opening)
                         : imagine_checkpoint(outline.config, opening);
}

Report dry_run(const QuantizeOptions& options, const QuantizeRequest& asked, const Resources& resources) {
  std::vector<std::string> warnings;
  const ModelOutline outline = outline_of({options.model, options.revision, options.common.progress, &warnings});
  asked.require_runnable(outline.config);
  const auto open = [&](const Opening& opening) { return open_outline(outline, opening); };
  std::optional<Mixer> mixer;
  if (!asked.recipe.choices.empty()) mixer.emplace(asked, plan_output(asked, open), resources);
  const std::optional<Mix> mix = mixer ? std::optional(mixer->guess()) : std::nullopt;
  const QuantizeRequest& request = mix ? mix->request : asked;
  const PlannedOutput planned = plan_output(request, open);
  const Checkpoint& source = *planned.source;
  const AddedTokens added = expected_additions(options, request, planned);
  const Workload workload = expected_workload(request, source.model, added.most);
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
  double other_products = mixer ? mixer->meter().products() : 0;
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
  if (mixer) {
    const auto [own_peak, own_spilled] = needs_of(mixer->meter().working_memory(), mixer->meter().activation_bytes());
    peak = std::max(peak, own_peak);
    disk = std::max(disk, mixer->meter().disk_bytes(own_spilled));
  }

  Json json = plan_json(planned);
  json["peak_memory"] = peak;
  json["peak_disk"] = disk;
  json["estimated_seconds"] = seconds;
  if (mix) json["mixed_precision"] = mix->to_json(planned);
  warnings.insert(warnings.end(), planned.warnings.begin(), planned.warnings.end());
  json["warnings"] = warnings;
  json["tensors"] = tensors_json(planned);
  std::string summary = tensor_table(planned.plan);
  summary +=
      fmt::format("\nWould write {} file{} of weights\n", planned.shards.size(), planned.shards.size() == 1 ? "" : "s");
  summary += plan_summary(planned) + (mix ? mix->summary(planned) : "");
  summary += summary_line("host memory", "at most " + format_size(peak) + " while it runs");
  summary += summary_line("disk", "about " + format_size(disk) + " while it runs");
  summary += summary_line("time", fmt::format("about {} on {} thread{}", format_duration(seconds), thread_count(),
                                              thread_count() == 1 ? "" : "s"));
  return {dump_json(json, 2), summary + claims_summary(planned.claims), warnings};
}

}  // namespace tare
