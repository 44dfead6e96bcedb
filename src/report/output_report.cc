#include "report/output_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/sizes.h"
#include "base/strings.h"
#include "io/file_kinds.h"
#include "report/report_parts.h"
#include "report/summary.h"

namespace tare {
namespace {

struct Sizes {
  StoredSize all;
  StoredSize quantized;
};

Sizes sizes_of(const PlannedOutput& planned) {
  int64_t bytes = 0;
  for (const Shard& shard : planned.shards) bytes += shard.data_bytes();
  Sizes sizes{.all = {.bytes = bytes}, .quantized = {.bytes = bytes}};
  for (const Decision& decision : planned.plan.decisions) {
    sizes.all.weights += element_count(decision.tensor.shape);
    if (decision.scheme != nullptr) {
      sizes.quantized.weights += element_count(decision.tensor.shape);
    } else {
      sizes.quantized.bytes -= decision.tensor.bytes();
    }
  }
  return sizes;
}

// The result is empty for a conversion, which carries the codes over.
std::string methods_of(const Plan& plan) {
  std::set<std::string_view> names;
  for (const auto& [module, treatment] : plan.treatments) {
    if (!treatment.method.name.empty()) names.insert(treatment.method.name);
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

std::string format_summary(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  const auto schemes = mapped(plan.schemes, [](const Scheme& scheme) { return describe(scheme); });
  std::vector<std::string> facts{plan.rounds && !schemes.empty() ? fmt::format("{}", fmt::join(schemes, " + "))
                                                                 : std::string(dtype_name(plan.float_type))};
  if (plan.schemes.size() > 1 && !plan.mix.empty()) facts[0] = fmt::format("{} ({})", plan.mix, facts[0]);
  if (plan.cache != nullptr) facts.push_back(fmt::format("{} KV cache", plan.cache->name));
  if (const std::string methods = methods_of(plan); !methods.empty()) facts.push_back("method " + methods);
  facts.push_back(fmt::format("{} layout", planned.layout.name()));
  if (plan.safeguards.restated) facts.emplace_back("with a config.json in compressed-tensors' terms");
  return summary_line("format", comma_list(facts));
}

bool was_transformed(const Checkpoint& source) { return is_file(source.folder / kBasisFile); }

std::string adapter_summary(const Checkpoint& source, const Plan& plan, MethodSteps steps) {
  if (!source.merged_adapter.empty()) return summary_line("adapters", "one is merged in, so do not apply it again");
  if (was_transformed(source))
    return summary_line(
        "adapters",
        "the source was transformed, so those of its own source fit only after `tare convert --adapter` on it");
  if (const MethodSteps transforms = steps & kTransformSteps; transforms != 0) {
    return summary_line(
        "adapters",
        fmt::format("those trained on the source will not fit, after {}; `tare convert --adapter` rewrites them",
                    comma_list(step_names(transforms))));
  }
  if ((steps & kSolver) == 0) return "";
  const bool could_gain =
      std::ranges::any_of(plan.schemes, [](const Scheme& scheme) { return with_transforms({}, scheme).steps != 0; });
  return summary_line("adapters", fmt::format("those trained on the source still fit{}",
                                              could_gain ? "; if you use none, --transforms may lower the error" : ""));
}

}  // namespace

Json plan_json(const PlannedOutput& planned) {
  const Checkpoint& source = *planned.source;
  const std::string methods = methods_of(planned.plan);
  const MethodSteps steps = planned.plan.steps();
  Json json = JsonObject{{"report_version", kReportVersion},
                         {"device", device_label()},
                         {"layout", planned.layout.name()},
                         {"quantization", describe_quantization(planned.plan, planned.layout)},
                         {"method", methods.empty() ? Json() : Json(methods)},
                         {"steps", step_names(steps)},
                         {"adapters_fit", (steps & kTransformSteps) == 0 && !was_transformed(source)},
                         {"source_size", source.stored_bytes > 0 ? Json(source.stored_bytes) : Json()},
                         {"total_size", planned.total_bytes()},
                         {"bits_per_weight", sizes_of(planned).all.bits_per_weight()},
                         {"dropped_tensors", planned.plan.dropped}};
  if (planned.gguf) json["files"] = mapped(planned.shards, &Shard::file);
  add_claims(planned.claims, json);
  return json;
}

std::string plan_summary(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  const int64_t before = planned.source->stored_bytes;
  std::string text = format_summary(planned);
  if (const MethodSteps steps = plan.steps(); steps != 0)
    text += summary_line("steps", comma_list(step_names(steps))) + adapter_summary(*planned.source, plan, steps);
  text += summary_line("size", (before > 0 ? format_size(before) + " -> " : "") + format_size(planned.total_bytes()));
  if (plan.rounds && !plan.treatments.empty()) {
    const Sizes sizes = sizes_of(planned);
    text += bits_line(sizes.all, sizes.quantized, plan.treatments.size());
    if (!plan.excluded.globs.empty()) text += summary_line("excluded", some_of(compact_names(plan.excluded.globs)));
  }
  return plan.dropped.empty()
             ? text
             : text + summary_line("dropped", some_of(compact_names(plan.dropped)) + " (unused by the model)");
}

Json computed_as_json(const Engine* engine, const Claims& claims) {
  return engine != nullptr ? Json(fmt::format("{} on {}", engine->title(), claims.gpu->name)) : Json();
}

void add_written(const std::string& output, const SideFiles& side_files, Json& report) {
  report["output"] = output;
  report["copied_files"] = side_files.copied;
  report["skipped_files"] = side_files.skipped;
}

std::string skipped_summary(const SideFiles& side_files) {
  return side_files.skipped.empty() ? "" : summary_line("not copied", some_of(side_files.skipped));
}

}  // namespace tare
