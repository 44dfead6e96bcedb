#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/name_pattern.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "pipeline/quantize/quantizer.h"
#include "pipeline/resume/own_files.h"
#include "pipeline/texts/calibration.h"
#include "report/model_card.h"
#include "report/output_report.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/report_parts.h"
#include "report/reports.h"
#include "report/stored_paths.h"
#include "report/summary.h"
#include "report/usual_kl.h"

namespace tare {
namespace {

Json calibration_json(const std::optional<Calibration>& text) {
  if (!text) return JsonObject{{"source", Json()}, {"samples", 0}, {"tokens", 0}, {"added_tokens", 0}};
  Json json = JsonObject{{"source", text->own.source},
                         {"samples", text->own.windows.size()},
                         {"tokens", text->own.tokens()},
                         {"added_tokens", text->added_tokens()}};
  if (text->own.skipped_records > 0) json["skipped_records"] = text->own.skipped_records;
  if (!text->why_builtin.empty()) json["why_not_own_text"] = text->why_builtin;
  return json;
}

std::string calibration_summary(const std::optional<Calibration>& text) {
  std::string line = summary_line("calibration", text ? describe(text->own) : "none");
  if (text && text->added_tokens() > 0) {
    line += summary_line(
        "", fmt::format("plus {} tokens of {}{}", text->added_tokens(), text->all.source,
                        text->own.source == kOwnText ? "" : ", since that text is too short or repetitive for GPTQ"));
  }
  if (text && !text->why_builtin.empty())
    line += summary_line("", "and not the model's own text, since " + text->why_builtin);
  return line;
}

Json distillation_json(const DistillationRecord& record) {
  return JsonObject{
      {"tokens", record.tokens},       {"steps", record.steps},       {"resumed_steps", record.resumed_steps},
      {"kl_before", record.kl_before}, {"kl_after", record.kl_after}, {"kept", record.is_kept()}};
}

std::string distillation_summary(const DistillationRecord& record) {
  const std::string resumed = fmt::format(", {} of them in an earlier run", record.resumed_steps);
  return summary_line("distillation", fmt::format("{} tokens in {}{}", record.tokens, counted(record.steps, "step"),
                                                  record.resumed_steps > 0 ? resumed : "")) +
         summary_line("", fmt::format("KL {:#.3g} -> {:#.3g} on held-back text of the model's own{}", record.kl_before,
                                      record.kl_after,
                                      record.is_kept() ? "" : ", so the training was undone; more tokens may help"));
}

// A scheme's share includes its scales.
Json size_by_format(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  std::map<std::string, int64_t> sizes;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr || !decision.matrix) {
      sizes[std::string(dtype_name(decision.tensor.dtype))] += decision.tensor.bytes();
      continue;
    }
    for (const Part& part : written_parts(planned.layout, plan, *decision.matrix))
      sizes[decision.scheme->name] += part.tensor.bytes();
  }
  for (const CacheSpec& cache : plan.caches) {
    for (const TensorInfo& scale : planned.layout.cache_scales(cache, plan.float_type))
      sizes["kv_cache_scales"] += scale.bytes();
  }
  return JsonObject(sizes.begin(), sizes.end());
}

// Looks up the scheme as the engine computed it. The figures hold only for one scheme, on the built-in evaluation text.
Json usual_kl_json(const PlannedOutput& planned, const OutputKl& kl, const Windows& text) {
  const Usage& usage = planned.claims.usage;
  if (planned.plan.schemes.size() != 1 || !planned.plan.rounds || text.source != kEvaluationText) return {};
  Scheme scheme = planned.plan.schemes[0];
  if (kl.engine != nullptr && !usage.uses.empty()) {
    scheme.inputs = kl.engine->product(usage.uses[0], usage, *planned.claims.gpu).inputs;
  }
  const std::optional<UsualKl> usual = usual_kl(scheme);
  if (!usual) return {};
  return JsonObject{{"least", usual->least}, {"most", usual->most}, {"models", usual->models}};
}

// There are no keys if the KL was not measured.
JsonObject kl_keys(const QuantizeOutcome& outcome) {
  if (!outcome.kl) return {};
  const auto& [comparison, engine, sensitive] = *outcome.kl;
  const Windows& text = *outcome.calibration->held_out;
  return {{"kl", comparison.kl.mean},
          {"kl_stderr", comparison.kl.standard_error},
          {"top1_agreement", comparison.top1_agreement},
          {"kl_text", JsonObject{{"source", text.source},
                                 {"samples", text.windows.size()},
                                 {"length", longest_window(text)},
                                 {"tokens", text.tokens()}}},
          {"computed_as", computed_as_json(engine, outcome.planned.claims)},
          {"usual_kl", usual_kl_json(outcome.planned, *outcome.kl, text)},
          {"sensitive_layer", sensitive ? Json(JsonObject{{"module", sensitive->module},
                                                          {"share", sensitive->share},
                                                          {"spared_kl", sensitive->spared_kl}})
                                        : Json()}};
}

std::string kl_summary(const Field& report) {
  if (!report["kl"].present()) return "";
  std::string text = summary_line("KL", kl_fact(report)) + summary_line("usual KL", usual_kl_fact(report));
  const Field layer = report["sensitive_layer"];
  if (!layer.present()) return text;
  return text + summary_line(
                    "sensitive",
                    fmt::format("one layer adds {:.0f}% of the error; with --exclude {} the KL would be about {:#.3g}",
                                100 * layer["share"].number(), printable(layer["module"].string()),
                                layer["spared_kl"].number()));
}

// Ranks record the errors in any order.
std::vector<LayerError> in_models_order(std::vector<LayerError> errors, const Inventory& inventory) {
  std::unordered_map<std::string, size_t> places;
  for (const Site& site : inventory.sites) {
    for (const MatrixSpec& linear : site.linears) places.emplace(linear.module, places.size());
  }
  std::ranges::sort(errors, {}, [&](const LayerError& error) { return places[error.first]; });
  return errors;
}

Json mix_json(const Mix& mix, const PlannedOutput& planned) {
  return JsonObject{{"budget", mix.budget},
                    {"nominal_bits", mix.nominal_bits},
                    {"stored_bits", stored_bits(planned)},
                    {"groups", mix.units}};
}

std::string mix_summary(const Mix& mix, const PlannedOutput& planned) {
  if (planned.gguf) return summary_line("matrices", mix.counts);
  return summary_line("layer groups", mix.counts) +
         summary_line("linears", fmt::format("{:.2f} nominal bits per weight, {:.2f} on disk", mix.nominal_bits,
                                             stored_bits(planned)));
}

Json outcome_json(const QuantizeOutcome& outcome, const std::vector<LayerError>& errors) {
  JsonObject expert_tokens;
  for (const ExpertTokens& layer : outcome.record.expert_tokens) expert_tokens.emplace_back(layer.module, layer.tokens);
  Json json = plan_json(outcome.planned);
  json["size_by_format"] = size_by_format(outcome.planned);
  json["calibration"] = calibration_json(outcome.calibration);
  if (outcome.distillation) json["distillation"] = distillation_json(*outcome.distillation);
  json.update(kl_keys(outcome));
  json["weight_errors"] = JsonObject(errors.begin(), errors.end());
  json["expert_tokens"] = std::move(expert_tokens);
  json["unsolved"] =
      JsonObject{{"few_tokens", outcome.record.fallbacks.few_tokens}, {"singular", outcome.record.fallbacks.singular}};
  if (!outcome.options.adapter.empty()) json["adapter"] = outcome.options.adapter;
  json["resumed_layers"] = outcome.resumed_layers;
  json["ranks"] = world().count();
  if (outcome.mix) json["mixed_precision"] = mix_json(*outcome.mix, outcome.planned);
  add_written(outcome.options.output, outcome.side_files, json);
  return json;
}

std::string expert_coverage(const std::vector<ExpertTokens>& layers) {
  std::vector<int64_t> all;
  for (const ExpertTokens& layer : layers) all.insert(all.end(), layer.tokens.begin(), layer.tokens.end());
  if (all.empty()) return "";
  std::ranges::sort(all);
  return summary_line("experts", fmt::format("each saw {} to {} calibration tokens, median {}", all.front(), all.back(),
                                             all[all.size() / 2]));
}

std::vector<std::string> unreached_experts(const std::vector<ExpertTokens>& layers) {
  std::vector<std::string> names;
  for (const ExpertTokens& layer : layers) {
    for (size_t expert = 0; expert < layer.tokens.size(); ++expert) {
      if (layer.tokens[expert] == 0) names.push_back(fmt::format("{}.{}", layer.module, expert));
    }
  }
  return names;
}

std::string outcome_summary(const QuantizeOutcome& outcome, const std::vector<LayerError>& errors,
                            const std::string& device_line) {
  std::string text = fmt::format("Wrote {}\n", printable(outcome.options.output)) + plan_summary(outcome.planned);
  if (outcome.mix)
    text += mix_summary(*outcome.mix, outcome.planned) +
            summary_line("recipe", (Path(outcome.options.output) / kMixRecipeFile).string());
  if (!outcome.options.adapter.empty()) text += summary_line("merged", printable(outcome.options.adapter));
  text += worst_layers(errors);
  text += calibration_summary(outcome.calibration);
  if (outcome.distillation) text += distillation_summary(*outcome.distillation);
  text += device_line;
  if (outcome.resumed_layers > 0)
    text += summary_line("resumed", fmt::format("after layer {} of an earlier run", outcome.resumed_layers - 1));
  text += expert_coverage(outcome.record.expert_tokens);
  text += summary_line("report", (Path(outcome.options.output) / kReportPage).string());
  return text + skipped_summary(outcome.side_files) + claims_summary(outcome.planned.claims);
}

std::string_view stored_format(const Decision& decision) {
  return decision.scheme != nullptr ? decision.scheme->name : dtype_name(decision.tensor.dtype);
}

// Names the output's tensor that holds the codes or the floats, as opposed to the scales.
std::string values_name(const PlannedOutput& planned, const Decision& decision) {
  if (decision.scheme == nullptr || !decision.matrix) return decision.tensor.name;
  const std::vector<Part> parts = written_parts(planned.layout, planned.plan, *decision.matrix);
  return std::ranges::find(parts, Content::kCodes, &Part::content)->tensor.name;
}

Json tensors_json(const GgufOutput& output) {
  JsonObject tensors;
  tensors.reserve(output.tensors.size());
  for (const GgufTensor& tensor : output.tensors) {
    const std::string_view type = tensor.type->name;
    tensors.emplace_back(
        tensor.name, JsonObject{{"dtype", type}, {"shape", tensor.shape}, {"shard", tensor.file}, {"format", type}});
  }
  return tensors;
}

Json tensors_json(const PlannedOutput& planned) {
  if (planned.gguf) return tensors_json(*planned.gguf);
  std::unordered_map<std::string, std::string_view> formats;
  for (const Decision& decision : planned.plan.decisions)
    formats.emplace(values_name(planned, decision), stored_format(decision));
  JsonObject tensors;
  size_t count = 0;
  for (const Shard& shard : planned.shards) count += shard.tensors.size();
  tensors.reserve(count);  // An object that grows copies its members, since their keys are const.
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

// Gives one line for each kind of tensor, over all layers and experts.
std::string tensor_table(const Plan& plan) {
  std::vector<std::pair<std::string, int64_t>> rows;
  std::unordered_map<std::string, size_t> row_of;
  for (const Decision& decision : plan.decisions) {
    const std::string label =
        fmt::format("{:<7} {}", stored_format(decision), printable(NamePattern(decision.tensor.name).text));
    const auto [entry, added] = row_of.emplace(label, rows.size());
    if (added) rows.emplace_back(label, 0);
    ++rows[entry->second].second;
  }
  std::string table;
  for (const auto& [label, count] : rows) table += fmt::format("{:>7}  {}\n", count, label);
  return table;
}

}  // namespace

Report quantize_report(const QuantizeOutcome& outcome, const std::string& command) {
  std::vector<std::string> warnings = outcome.warnings;
  if (const std::vector<std::string> unreached = unreached_experts(outcome.record.expert_tokens); !unreached.empty()) {
    warnings.push_back(
        "no calibration token reached these experts, so they take the input scales of their whole layer: " +
        some_of(unreached));
  }
  if (const auto& names = outcome.record.fallbacks.few_tokens; !names.empty()) {
    warnings.push_back(fmt::format("rounded without GPTQ, since fewer than {} calibration tokens reached them: {}",
                                   kFewestTokens, some_of(compact_names(names))));
  }
  if (const auto& names = outcome.record.fallbacks.singular; !names.empty()) {
    warnings.push_back("rounded without GPTQ, since their inputs give a singular Hessian: " + some_of(names));
  }
  const std::vector<LayerError> errors = in_models_order(outcome.record.errors, outcome.planned.source->inventory);
  Json json = outcome_json(outcome, errors);
  json.update(JsonObject{{"warnings", warnings}, {"model", outcome.options.model}, {"command", command}});
  json["compute"] = lower_case(dtype_name(outcome.compute));
  const std::string device_line = add_device(outcome.device, json);
  Report report{dump_json(json, 2), outcome_summary(outcome, errors, device_line), warnings};
  report.summary += kl_summary(Field(std::move(json), "the report"));
  return report;
}

std::vector<ConfigFile> report_files(const QuantizeOutcome& outcome, const Report& report, const std::string& command) {
  const QuantizeOptions& options = outcome.options;
  Json stored = read_back(report).json();
  shorten_paths({outcome.planned.source->folder, is_folder(options.model) ? options.model : "", options.output,
                 options.adapter, options.recipe, options.calib},
                stored);
  // The names of the user's other files can be as private as their folder's.
  if (const size_t count = outcome.side_files.skipped.size(); count > 0) {
    stored["skipped_files"] = JsonArray{fmt::format("{}, whose names are not stored", count)};
  }
  stored["command"] = command;
  const std::string text = dump_json(stored, 2) + "\n";
  const Field root = read_back({text});
  return {{kReportFile, text},
          {kReportPage, quantize_page(root)},
          {kModelCardSection, sealed(kModelCardSection, model_card_section(root))},
          quantized_card(options.model, *outcome.planned.source, root)};
}

Report dry_run_report(const PlannedOutput& planned, const std::optional<Mix>& mix, const JobEstimate& estimate,
                      const DeviceChoice& device, std::vector<std::string> warnings) {
  Json json = plan_json(planned);
  json["peak_memory"] = estimate.peak_memory;
  json["peak_device_memory"] = estimate.peak_device_memory;
  json["least_device_memory"] = estimate.least_device_memory;
  json["peak_disk"] = estimate.peak_disk;
  json["estimated_seconds"] = estimate.seconds;
  if (mix) json["mixed_precision"] = mix_json(*mix, planned);
  warnings.insert(warnings.end(), planned.warnings.begin(), planned.warnings.end());
  json["warnings"] = warnings;
  json["tensors"] = tensors_json(planned);
  std::string summary = tensor_table(planned.plan);
  summary += fmt::format("\nWould write {} of weights\n", counted(std::ssize(planned.shards), "file"));
  summary += plan_summary(planned) + (mix ? mix_summary(*mix, planned) : "");
  summary += add_device(device, json);
  const bool has_gpu = current_device() != nullptr;
  if (has_gpu) {
    summary += summary_line("device memory", fmt::format("about {} while it runs, of which it needs {}",
                                                         format_size(estimate.peak_device_memory),
                                                         format_size(estimate.least_device_memory)));
  }
  summary += summary_line("host memory", "at most " + format_size(estimate.peak_memory) + " while it runs");
  summary += summary_line("disk", "about " + format_size(estimate.peak_disk) + " while it runs");
  summary += summary_line("time", fmt::format("about {} on {}", format_duration(estimate.seconds),
                                              has_gpu ? "the GPU" : counted(thread_count(), "thread")));
  return {dump_json(json, 2), summary + claims_summary(planned.claims), warnings};
}

}  // namespace tare
