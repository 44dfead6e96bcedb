#include "jobs/quantize_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/sizes.h"
#include "base/strings.h"
#include "jobs/setup.h"
#include "jobs/summary.h"
#include "layouts/modelopt/modelopt.h"

namespace tare {
namespace {

struct Sizes {
  int64_t source = 0;
  int64_t output = 0;
  double bits = 0;            // Per weight of the whole model.
  double quantized_bits = 0;  // Per quantized weight, with every scale.
};

Sizes measure_sizes(const QuantizeOutcome& outcome) {
  Sizes sizes{.source = outcome.source.weights->stored_bytes()};
  for (const Shard& shard : outcome.shards) sizes.output += shard.data_bytes();
  int64_t weights = 0;
  int64_t quantized_weights = 0;
  int64_t quantized_bytes = sizes.output;
  for (const Decision& decision : outcome.plan.decisions) {
    weights += element_count(decision.tensor.shape);
    if (decision.scheme != nullptr) {
      quantized_weights += element_count(decision.tensor.shape);
    } else {
      quantized_bytes -= decision.tensor.bytes();
    }
  }
  sizes.bits = 8 * static_cast<double>(sizes.output) / static_cast<double>(weights);
  sizes.quantized_bits = 8 * static_cast<double>(quantized_bytes) / static_cast<double>(quantized_weights);
  return sizes;
}

std::vector<std::string> engines_of(const QuantizeOutcome& outcome) {
  std::vector<std::string> engines = outcome.layout.engines(outcome.plan);
  std::erase_if(engines,
                [&](const std::string& name) { return std::ranges::count(outcome.source.model.engines, name) == 0; });
  return engines;
}

Json calibration_json(const std::optional<Windows>& windows) {
  if (!windows) return Json::Object{{"source", Json()}, {"samples", 0}, {"tokens", 0}};
  return Json::Object{{"source", windows->source}, {"samples", windows->windows.size()}, {"tokens", windows->tokens()}};
}

Json to_json(const QuantizeOutcome& outcome, const Sizes& sizes, const std::vector<std::string>& warnings) {
  Json::Object errors;
  for (const LayerError& layer : outcome.errors) errors.emplace_back(layer.module, layer.relative);
  return Json::Object{{"report_version", kReportVersion},
                      {"output", outcome.output},
                      {"layout", outcome.layout.name()},
                      {"quantization", modelopt::quantization(outcome.plan)},
                      {"method", outcome.plan.recipe.method->name},
                      {"source_size", sizes.source},
                      {"total_size", sizes.output},
                      {"bits_per_weight", sizes.bits},
                      {"calibration", calibration_json(outcome.calibration)},
                      {"weight_errors", std::move(errors)},
                      {"engines", engines_of(outcome)},
                      {"dropped_tensors", outcome.plan.dropped},
                      {"copied_files", outcome.copied_files},
                      {"skipped_files", outcome.skipped_files},
                      {"warnings", warnings}};
}

std::string worst_layers(std::vector<LayerError> errors) {
  constexpr size_t kShown = 3;
  std::ranges::stable_sort(errors, std::greater(), &LayerError::relative);
  std::string lines;
  for (size_t i = 0; i < std::min(kShown, errors.size()); ++i) {
    lines += summary_line(i == 0 ? "worst layers" : "",
                          fmt::format("{:.1f}% weight error in {}", 100 * errors[i].relative, errors[i].module));
  }
  return lines;
}

std::string to_summary(const QuantizeOutcome& outcome, const Sizes& sizes) {
  const Plan& plan = outcome.plan;
  const Recipe& recipe = plan.recipe;
  std::string text = fmt::format("Wrote {}\n", printable(outcome.output));
  text += summary_line("format",
                       fmt::format("{}{}, method {}, {} layout", recipe.scheme->name,
                                   recipe.cache != nullptr ? fmt::format(", {} KV cache", recipe.cache->name) : "",
                                   recipe.method->name, outcome.layout.name()));
  text += summary_line("size", fmt::format("{} -> {}", format_size(sizes.source), format_size(sizes.output)));
  text += summary_line("bits/weight", fmt::format("{:.2f} in the {} quantized layers, {:.2f} overall",
                                                  sizes.quantized_bits, plan.schemes.size(), sizes.bits));
  text += summary_line("excluded", some_of(plan.excluded));
  text += worst_layers(outcome.errors);
  text += summary_line("calibration", outcome.calibration ? describe(*outcome.calibration) : "none");
  if (!plan.dropped.empty()) text += summary_line("not needed", some_of(plan.dropped));
  if (!outcome.skipped_files.empty()) text += summary_line("not copied", some_of(outcome.skipped_files));
  return text + summary_line("loads in", comma_list(engines_of(outcome)));
}

}  // namespace

Report report_on(const QuantizeOutcome& outcome) {
  std::vector<std::string> warnings = outcome.warnings;
  if (!outcome.calibration) {
    warnings.emplace_back("no model was run (--calib none), so every input and cache scale is 1");
  }
  const Sizes sizes = measure_sizes(outcome);
  return {to_json(outcome, sizes, warnings).dump(2), to_summary(outcome, sizes), warnings};
}

}  // namespace tare
