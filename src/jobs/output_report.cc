#include "jobs/output_report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/sizes.h"
#include "base/strings.h"
#include "jobs/summary.h"
#include "plan/parallelism.h"

namespace tare {
namespace {

struct BitsPerWeight {
  double overall = 0;
  double quantized = 0;  // With every scale.
};

BitsPerWeight bits_per_weight(const PlannedOutput& planned) {
  const auto bytes = static_cast<double>(planned.total_bytes());
  double weights = 0;
  double quantized_weights = 0;
  double kept_bytes = 0;
  for (const Decision& decision : planned.plan.decisions) {
    const auto count = static_cast<double>(element_count(decision.tensor.shape));
    weights += count;
    if (decision.scheme != nullptr) {
      quantized_weights += count;
    } else {
      kept_bytes += static_cast<double>(decision.tensor.bytes());
    }
  }
  return {8 * bytes / weights, 8 * (bytes - kept_bytes) / quantized_weights};
}

// Empty where codes are carried over.
std::string methods_of(const Plan& plan) {
  std::set<std::string_view> names;
  for (const auto& [module, treatment] : plan.treatments) {
    if (!treatment.method.name.empty()) names.insert(treatment.method.name);
  }
  return fmt::format("{}", fmt::join(names, "+"));
}

std::string format_summary(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  std::vector<std::string> schemes;
  schemes.reserve(plan.schemes.size());
  for (const Scheme& scheme : plan.schemes) schemes.push_back(describe(scheme));
  std::vector<std::string> facts{plan.rounds && !schemes.empty() ? fmt::format("{}", fmt::join(schemes, " + "))
                                                                 : std::string(dtype_name(plan.float_type))};
  if (plan.cache != nullptr) facts.push_back(fmt::format("{} KV cache", plan.cache->name));
  if (const std::string methods = methods_of(plan); !methods.empty()) facts.push_back("method " + methods);
  facts.push_back(fmt::format("{} layout", planned.layout.name()));
  return summary_line("format", comma_list(facts));
}

}  // namespace

Json plan_json(const PlannedOutput& planned) {
  const Checkpoint& source = *planned.source;
  const std::string methods = methods_of(planned.plan);
  return Json::Object{{"report_version", kReportVersion},
                      {"layout", planned.layout.name()},
                      {"quantization", describe_quantization(planned.plan, planned.layout)},
                      {"method", methods.empty() ? Json() : Json(methods)},
                      {"steps", step_names(planned.plan.steps())},
                      {"source_size", source.stored_bytes > 0 ? Json(source.stored_bytes) : Json()},
                      {"total_size", planned.total_bytes()},
                      {"bits_per_weight", bits_per_weight(planned).overall},
                      {"engines", titles_of(planned.engines())},
                      {"tensor_parallel_sizes", tensor_parallel_sizes(planned.plan, source.inventory)},
                      {"dropped_tensors", planned.plan.dropped}};
}

std::string plan_summary(const PlannedOutput& planned) {
  const Plan& plan = planned.plan;
  const int64_t before = planned.source->stored_bytes;
  std::string text = format_summary(planned);
  if (plan.steps() != 0) text += summary_line("steps", comma_list(step_names(plan.steps())));
  text += summary_line("size", (before > 0 ? format_size(before) + " -> " : "") + format_size(planned.total_bytes()));
  if (plan.rounds && !plan.treatments.empty()) {
    const BitsPerWeight bits = bits_per_weight(planned);
    text += summary_line("bits/weight", fmt::format("{:.2f} in the {} quantized layers, {:.2f} overall", bits.quantized,
                                                    plan.treatments.size(), bits.overall));
    text += summary_line("excluded", some_of(compact_names(plan.excluded.globs)));
  }
  return plan.dropped.empty() ? text : text + summary_line("not needed", some_of(compact_names(plan.dropped)));
}

std::string engine_summary(const PlannedOutput& planned) {
  return engines_line(planned.engines()) +
         summary_line("GPUs",
                      fmt::format("{} with tensor parallelism",
                                  fmt::join(tensor_parallel_sizes(planned.plan, planned.source->inventory), ", ")));
}

void add_written(const std::string& output, const SideFiles& side_files, Json& report) {
  report.set("output", output);
  report.set("copied_files", side_files.copied);
  report.set("skipped_files", side_files.skipped);
}

std::string skipped_summary(const SideFiles& side_files) {
  return side_files.skipped.empty() ? "" : summary_line("not copied", some_of(side_files.skipped));
}

}  // namespace tare
