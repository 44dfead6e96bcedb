#include "report/build_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/onnx/onnx_file.h"
#include "graph/onnx/operators.h"
#include "graph/quantize/recipe.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/summary.h"

namespace tare {
namespace {

Json similarity_json(const Similarity& similarity) {
  return JsonObject{{"cosine", similarity.cosine()}, {"mse", similarity.mean_squared_error()}};
}

}  // namespace

std::string shortfall(const OutputCosines& cosines, double target) {
  if (min_cosine(cosines) < target) return fmt::format("an output's cosine is below {}", target);
  return fmt::format("an output has a relative error of {:.2g}, which its cosine does not show",
                     std::ranges::max(cosines.relative_errors));
}

void BuildReport::add_weight_errors(const Structure& structure, const GraphRounding& rounding) {
  JsonObject errors;
  for (const Node* node : structure.links.nodes()) {
    const std::optional<WeightedNode> linear = as_weighted(structure.model, *node);
    const SharedConstant stored = linear ? rounding.at(node).constants[linear->weight_input] : nullptr;
    if (!stored) continue;
    const Similarity own(linear->weights, stored->values);
    errors.emplace_back(node->name, own.reference > 0 ? std::sqrt(own.error / own.reference) : 0.0);
  }
  add("weight_errors", errors);
}

void BuildReport::add_npu_limits(const NpuLimits& limits) {
  add("npu_limits", JsonObject(limits.breaches.begin(), limits.breaches.end()));
  if (limits.breaches.empty()) return;
  const auto words = mapped(limits.breaches, [](const auto& own) {
    const size_t others = own.second.size() - 1;
    return fmt::format("{} ({}{})", own.first, own.second[0], others > 0 ? fmt::format(" and {} more", others) : "");
  });
  warnings.push_back(fmt::format("ONNX Runtime runs these, but Pulsar2's manual rules them out on the {}: {}",
                                 limits.chip, some_of(words)));
}

void BuildReport::add_resumed(const ResumeLog& log) {
  add("resumed_steps", log.recalled(), "resumed",
      log.recalled() > 0 ? counted(log.recalled(), "step") + " of a run that was stopped" : "");
}

void BuildReport::add_cosines(const OutputCosines& cosines, const std::string& samples) {
  const auto words =
      mapped(cosines.means, [](const auto& own) { return fmt::format("{:.6f} for {}", own.second, own.first); });
  add("output_cosines", JsonObject(cosines.means.begin(), cosines.means.end()), "cosine",
      fmt::format("{}, on {}", words.empty() ? "none" : some_of(words), samples));
  JsonObject errors;
  for (size_t i = 0; i < cosines.means.size(); ++i)
    errors.emplace_back(cosines.means[i].first, cosines.relative_errors[i]);
  const auto figures = mapped(cosines.relative_errors, [](double own) { return fmt::format("{:.2g}", own); });
  add("output_errors", errors, "error", figures.empty() ? "" : some_of(figures) + ", relative");
  add("silent_outputs", cosines.silent);
  if (!cosines.silent.empty())
    warnings.push_back("no cosine, since on these samples they hold only zeros, or no numbers: " +
                       some_of(cosines.silent));
}

void BuildReport::add_quantization(const QuantizedGraph& graph, const GraphRecipe& recipe, const BuildConfig& config) {
  const GraphContext& context = *graph.context;
  const auto has_floats = [&](const std::string& name) { return graph.calibration->was_seen(name); };
  const auto steers = [&](const Node& node) { return graph.calibration->shape_tensors().keeps_float(node); };
  std::map<std::string, int64_t> counts;
  std::vector<std::string> steering;
  std::vector<std::string> floats;
  std::vector<std::string> unsupported;
  std::vector<std::string> unreached;
  for (const Node* node : context.structure.links.nodes()) {
    const bool gives_floats = std::ranges::any_of(node->outputs, has_floats);
    if (!gives_floats && as_weighted(graph.model, *node)) unreached.push_back(node->name);
    if (!gives_floats || graph.calibration->is_exact(node->outputs[0]) || is_control_flow(*node)) continue;
    const ElementType type = graph.placement->node_type(*node);
    ++counts[element_name(type)];
    if (type == ElementType::kF32) floats.push_back(node->name);
    if (steers(*node)) steering.push_back(node->name);
    if (kind_of(*node) == OpKind::kOther && !only_inspects(*node) && !steers(*node))
      unsupported.push_back(fmt::format("{} ({})", node->name, node->op));
  }
  if (counts.empty()) {
    throw Error({.file = graph.model.file,
                 .cause = "on these samples it computes nothing in FP32",
                 .remedy = "export the model in FP32, and give samples that reach its layers"});
  }
  const std::string_view rule = rule_name(graph.ranges);
  add("calibration", JsonObject{{"samples", context.samples.count()}, {"method", rule}}, "calibration",
      fmt::format("{} on {} samples", rule, context.samples.count()));
  if (const Field asked = config.quant("calibration_method"); asked.string_or(rule) != rule) {
    warnings.push_back(
        fmt::format("activation ranges are calibrated by {}, in place of calibration_method's {}; give "
                    "--quant.calibration_method to keep that",
                    rule, asked.string()));
  }
  add_counts("node_types", "nodes", counts);
  add("fp32_nodes", floats);
  add("unreached_nodes", unreached);
  add_weight_errors(context.structure, graph.rounding);
  add("masks", graph.calibration->masks(), "masks", some_of(graph.calibration->masks()));
  add("steering_nodes", steering, "shape logic",
      steering.empty() ? "" : "in FP32, since they lead to a shape, a count or an index: " + some_of(steering));
  const std::vector<std::string>& uneven = graph.placement->uneven();
  add("uneven_tensors", uneven, "uneven ranges",
      uneven.empty() ? "" : "in FP32, since one scale would wipe out a part of each: " + some_of(uneven));
  JsonArray loops;
  std::vector<std::string> words;
  for (const auto& [input, output] : graph.placement->loops()) {
    loops.emplace_back(JsonObject{{"input", input}, {"output", output}});
    words.push_back(fmt::format("{} with {}", input, output));
  }
  add("cache_loops", loops, "shared scale", some_of(words));
  add("steps", step_names(recipe), "steps", comma_list(step_names(recipe)));
  add("step_counts", JsonObject{{"smoothing", graph.smoothing.smoothed},
                                {"residual_smoothing", graph.smoothing.streams},
                                {"equalization", graph.smoothing.equalized},
                                {"solver", graph.gptq.compensated},
                                {"bias_correction", graph.gptq.corrected}});
  add("unsolved_nodes", graph.gptq.unsolved);
  const auto warn = [&](std::string_view text, const std::vector<std::string>& names) {
    if (!names.empty()) warnings.push_back(fmt::format("{}: {}", text, some_of(names)));
  };
  warn("left in FP32, since tare does not quantize their operators", unsupported);
  warn("left in FP32, since no sample reached them, or they lie in a Scan", unreached);
  if (recipe.is_asked(kSolver)) {
    warn("rounded to nearest without GPTQ, since they are shared, transposed, in a subgraph, or saw too few rows",
         graph.gptq.unsolved);
  }
  add_resumed(context.log);
  add_cosines(graph.cosines, fmt::format("{} of those samples", graph.judged_samples));
  constexpr double kHealthyCosine = 0.98;  // This is the figure of Pulsar2's manual.
  if (!graph.cosines.means.empty() && fidelity(graph.cosines) < kHealthyCosine) {
    warnings.push_back(shortfall(graph.cosines, kHealthyCosine) +
                       "; try --method best, --target-cosine, or U16 in layer_configs");
  }
}

std::string BuildReport::add_search(const QuantizedGraph& graph, double target, const BuildConfig& config) {
  const auto names = mapped(graph.promotion.layers,
                            [&](size_t layer) { return graph.context->structure.layers()[layer].nodes[0]->name; });
  const std::string type = element_name(graph.promotion.type);
  const bool is_shown = !graph.cosines.means.empty() && graph.cosines.silent.empty();
  const bool reached = is_shown && min_cosine(graph.cosines) >= target;
  const char* missed = is_shown ? "NOT reached" : "NOT shown, since not every output has one on these samples";
  passed_ &= reached;
  const Json entry = names.empty() ? Json() : JsonObject{{"layer_names", names}, {"data_type", type}};
  add("search",
      JsonObject{{"target_cosine", target},
                 {"reached", reached},
                 {"layer_configs", names.empty() ? JsonArray() : JsonArray(1, entry)}},
      "search",
      fmt::format("{} layers raised to {}; a cosine of {} is {}", names.size(), type, target,
                  reached ? "reached" : missed));
  JsonArray entries;
  for (const Field& given : items_of(config.quant("layer_configs"))) entries.push_back(given.json());
  if (!names.empty()) entries.push_back(entry);
  return dump_json(JsonObject{{"layer_configs", entries}}, 2) + "\n";
}

std::pair<std::string, std::string> BuildReport::add_analysis(const QuantizedGraph& graph,
                                                              const std::vector<NodePrecision>& rows,
                                                              const BuildConfig& config) {
  const std::string method = config.quant("precision_analysis_method").string_or("PerLayer");
  std::vector<TextRow> cells{
      {"Operator", "Type", "Output Tensor", "Shape", "QDType", "Cosine (" + method + ")", "MSE"}};
  JsonArray items;
  for (const NodePrecision& row : rows) {
    const Node& node = *row.node;
    const ElementType written = graph.placement->written_type(node.outputs[0]);
    const std::string type = element_name(written != ElementType::kF32 ? written : graph.placement->node_type(node));
    const Similarity& own = method == "PerLayer" ? row.per_layer : row.end_to_end;
    cells.push_back({printable(node.name, 80), printable(node.op, 40), printable(node.outputs[0], 80),
                     format_shape(row.shape), type, fmt::format("{:.5f}", own.cosine()),
                     fmt::format("{:.3g}", own.mean_squared_error())});
    items.emplace_back(JsonObject{{"node", node.name},
                                  {"op_type", node.op},
                                  {"tensor", node.outputs[0]},
                                  {"shape", row.shape},
                                  {"data_type", type},
                                  {"per_layer", similarity_json(row.per_layer)},
                                  {"end_to_end", similarity_json(row.end_to_end)}});
  }
  table_ = aligned_table(cells, "", false);
  add("precision_analysis", items);
  const Json file = JsonObject{{"report_version", kReportVersion}, {"method", method}, {"precision_analysis", items}};
  return {table_, dump_json(file, 2) + "\n"};
}

void BuildReport::add_model(const OnnxModel& model, const Path& file, const OutputGrids& grids) {
  bytes_ = File::open(file).size() + (needs_data_file(model) ? File::open(data_file_of(file)).size() : 0);
  int64_t bytes = bytes_;
  add("opset", model.opset(), "opset", std::to_string(model.opset()));
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, constant] : model.constants) {
    if (constant.foreign) continue;
    sizes[element_name(constant.type)] += std::ssize(constant.bytes());
    bytes -= std::ssize(constant.bytes());
  }
  sizes["graph"] = bytes;
  add("size_by_format", JsonObject(sizes.begin(), sizes.end()));
  JsonObject items;
  std::vector<std::string> words;
  for (const auto& [name, grid] : grids) {
    items.emplace_back(name, JsonObject{{"scale", static_cast<double>(grid.scale)}, {"zeropoint", grid.zero}});
    words.push_back(fmt::format("{} stands for (code - {}) x {}", name, grid.zero, grid.scale));
  }
  add("output_scales", items, "U8 outputs", some_of(words));
}

void BuildReport::add_unloaded(bool was_to_check) {
  passed_ &= !was_to_check;
  warnings.push_back(fmt::format(
      "the written model is too large for ONNX Runtime to load within the memory, so {}; run `tare eval` where it fits",
      was_to_check ? "compiler.check FAILED to run" : "it was not tried there, and any cosine is the simulation's"));
}

void BuildReport::add_checks(const std::vector<OutputCheck>& checks, int64_t level) {
  JsonArray items;
  std::string lines;
  bool passed = !checks.empty();
  for (const OutputCheck& own : checks) {
    items.emplace_back(JsonObject{{"output", own.output},
                                  {"optimized", own.optimized},
                                  {"cosine", own.cosine},
                                  {"distance", own.distance},
                                  {"tolerance", own.tolerance},
                                  {"passed", own.failure.empty()},
                                  {"failure", own.failure.empty() ? Json() : Json(own.failure)}});
    passed &= own.failure.empty();
    if (own.failure.empty() && checks.size() > 8) continue;
    const std::string figures = level == 3 ? fmt::format("cosine {:.6f}, minimum {}", own.cosine, own.tolerance)
                                           : fmt::format("distance {:.2g}, limit {:.2g}", own.distance, own.tolerance);
    lines += summary_line("", fmt::format("{}, optimizations {}: {}{}{}", own.output, own.optimized ? "on" : "off",
                                          figures, own.failure.empty() ? "" : "; ", own.failure));
  }
  passed_ &= passed;
  const char* failed = checks.empty() ? "FAILED: every output is empty or on the black list, so none was compared"
                                      : "FAILED: the written file is not shown to agree with the source";
  if (checks.empty()) warnings.emplace_back(failed);
  add("check", JsonObject{{"level", level}, {"passed", passed}, {"outputs", items}}, "check",
      passed ? "passed: in ONNX Runtime, the written file agrees with the source" : failed);
  summary_ += lines;
}

void BuildReport::store(BuildOutput& output, const std::string& command) {
  add("command", command);
  add("files", output.fingerprints());
  add_file("page", output.names.page);
  const Report stored = finish("", output.names.model);
  write_file(output.stage(output.names.report), stored.json + "\n");
  write_file(output.stage(output.names.page), build_page(read_back(stored)));
}

Report BuildReport::finish(const Path& folder, const Path& model) const {
  JsonObject all{{"report_version", kReportVersion},
                 {"device", device_label()},
                 {"output", (folder / model).string()},
                 {"total_size", bytes_},
                 {"passed", passed_}};
  for (const auto& [key, name] : files_) all.emplace_back(key, (folder / name).string());
  std::ranges::copy(json_.get_ref<const JsonObject&>(), std::back_inserter(all));
  all.emplace_back("warnings", warnings);
  const std::string title =
      fmt::format("Wrote {} ({}), a {}model for ONNX Runtime\n", printable((folder / model).string()),
                  format_size(bytes_), files_.contains("pulsar2_config") ? "QDQ " : "");
  std::string text = table_ + title + summary_;
  const auto add_line = [&](std::string_view label, const std::string& key, std::string_view rest) {
    if (files_.contains(key))
      text += summary_line(label, fmt::format("{}{}", (folder / files_.at(key)).string(), rest));
  };
  add_line("rules", "layer_configs_file", "");
  add_line("report", "page", "");
  add_line("Pulsar2", "pulsar2_config",
           " is the config for compiling an .axmodel, which tare does not write; not tried on hardware");
  return {dump_json(all, 2), text, warnings, passed_};
}

}  // namespace tare
