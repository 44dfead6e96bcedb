#include "report/graph_report.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "graph/onnx/operators.h"
#include "graph/quantize/recipe.h"
#include "report/summary.h"

namespace tare {
namespace {

std::string form_name(const NodeRounding& own, const StoredConstant* weights) {
  if (weights == nullptr) return "FP32";
  if (weights->blocks) return fmt::format("W{}A16", weights->blocks->element.bits);
  if (own.kernel == LinearKernel::kTable) return "INT8 table";
  if (own.kernel == LinearKernel::kDynamic) return "W8A8 dynamic";
  return own.data_grid ? "W8A8 static" : "INT8 weights only";
}

// Lists the nodes, such as LSTM or a fused attention, that read a large constant which stays in floats.
std::vector<std::string> float_weights(const Structure& structure) {
  constexpr int64_t kLarge = 4 * kKiB;  // This counts values.
  std::vector<std::string> nodes;
  for (const Node* node : structure.links.nodes()) {
    const auto is_large = [&](const std::string& name) {
      const Tensor* constant = structure.model.float_constant(name);
      return constant != nullptr && constant->size() >= kLarge;
    };
    const bool has_weights = kind_of(*node) == OpKind::kOther || kind_of(*node) == OpKind::kMatrixProduct;
    if (has_weights && !only_inspects(*node) && !weights_of(structure.model, *node) &&
        std::ranges::any_of(node->inputs, is_large))
      nodes.push_back(fmt::format("{} ({})", node->name, node->op));
  }
  return nodes;
}

Json or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json score_json(const OutputScore& own) {
  return JsonObject{{"cosine", or_null(own.cosine)},
                    {"least_cosine", own.cosine ? Json(own.least_cosine) : Json()},
                    {"relative_error", own.cosine ? Json(own.relative_error) : Json()},
                    {"top1_agreement", or_null(own.top1_agreement)},
                    {"largest_error", std::isfinite(own.largest_error) ? Json(own.largest_error) : Json()}};
}

TextRow score_row(const OutputScore& own) {
  return {printable(own.name, 60),
          own.cosine ? fmt::format("{:.6f}", *own.cosine) : "none",
          own.cosine ? fmt::format("{:.6f}", own.least_cosine) : "none",
          own.cosine ? fmt::format("{:.3g}", own.relative_error) : "none",
          own.top1_agreement ? fmt::format("{:.1f}%", 100 * *own.top1_agreement) : "none",
          fmt::format("{:.3g}", own.largest_error)};
}

}  // namespace

void add_linears(const Structure& structure, const GraphRounding& rounding, const GraphRequest& request,
                 BuildReport& report) {
  JsonObject forms;
  std::map<std::string, int64_t> counts;
  std::vector<std::string> floats;
  bool convolves_floats = false;
  for (const Node* node : structure.links.nodes()) {
    const std::optional<WeightedNode> linear = weights_of(structure.model, *node);
    if (!linear) continue;
    const NodeRounding& own = rounding.at(node);
    const StoredConstant* weights = own.constants[linear->weight_input].get();
    forms.emplace_back(node->name, form_name(own, weights));
    ++counts[form_name(own, weights)];
    if (weights == nullptr) floats.push_back(node->name);
    convolves_floats |= node->is("Conv") && own.kernel == LinearKernel::kFloats;
  }
  const std::vector<std::string> left = float_weights(structure);
  if (floats.size() == forms.size()) {
    throw Error(
        {.file = structure.model.file,
         .cause = "none of its weights would be quantized" + (left.empty() ? "" : ", which are in " + some_of(left)),
         .remedy = "give a model with MatMul, Gemm, Conv or Gather weights of over 1,024 values, and exclude fewer"});
  }
  report.add("algo", request.algo, "scheme", request.algo);
  report.add_counts("node_types", "layers", counts);
  report.add("linears", forms);
  report.add("fp32_nodes", floats);
  report.add_weight_errors(structure, rounding);
  report.add("steps", step_names(request.recipe), "steps", comma_list(step_names(request.recipe)));
  if (!left.empty())
    report.warnings.push_back("left in FP32, since tare does not quantize their weights: " + some_of(left));
  if (!request.calib.empty()) return;
  report.add("calibration", Json(), "calibration", "none, so the error is not measured; give --calib");
  for (const char* key : {"output_cosines", "output_errors"}) report.add(key, JsonObject());
  if (convolves_floats && !request.scheme.blocks)
    report.warnings.emplace_back("without samples, convolutions are smaller but no faster; give --calib");
}

void add_calibration(const QuantizedGraph& graph, const GraphRequest& request, const OutputCosines& cosines,
                     BuildReport& report) {
  const GraphContext& context = *graph.context;
  const int64_t used = context.samples.count();
  const int64_t held_back = context.samples.held_back_count();
  const bool has_ranges = !graph.placement->all_sources().empty();
  report.add(
      "calibration",
      JsonObject{
          {"samples", used}, {"held_back", held_back}, {"method", has_ranges ? Json(rule_name(graph.ranges)) : Json()}},
      "calibration", fmt::format("{}, and {} held back", counted(used, "sample"), held_back));
  const auto raised =
      mapped(graph.promotion.layers, [&](size_t layer) { return context.structure.layers()[layer].nodes[0]->name; });
  report.add("raised_nodes", raised, "raised", raised.empty() ? "" : "to compute in floats: " + some_of(raised));
  report.add("unsolved_nodes", graph.gptq.unsolved);
  report.add_resumed(context.log);
  report.add_cosines(cosines, held_back > 0 ? "the samples held back" : "the calibration samples");
  if (held_back == 0)
    report.warnings.emplace_back(
        "too few samples to hold any back, so the cosine flatters; give 32 or more, and a file for each");
  append(report.warnings, context.samples.warnings);
  if (!cosines.means.empty() && fidelity(cosines) < request.recipe.target_cosine) {
    report.warnings.push_back(
        fmt::format("{}; check the model on its own task, or {}", shortfall(cosines, request.recipe.target_cosine),
                    request.algo == "W4A16" ? "try --group-size 32" : "--exclude its last layers"));
  }
}

Report scores_report(const EvaluateOptions& options, const std::vector<OutputScore>& scores, int64_t samples,
                     const std::string& command, const std::vector<std::string>& warnings) {
  std::vector<TextRow> table{{"output", "cosine", "least", "relative error", "top-1", "largest error"}};
  JsonObject outputs;
  std::optional<double> loss;
  for (const OutputScore& own : scores) {
    if (own.cosine) loss = std::max({loss.value_or(0), 1 - *own.cosine, as_cosine_loss(own.relative_error)});
    outputs.emplace_back(own.name, score_json(own));
    table.push_back(score_row(own));
  }
  const bool is_finite =
      std::ranges::all_of(scores, [](const OutputScore& own) { return std::isfinite(own.largest_error); });
  const bool passed = is_finite && (!options.max_loss || (loss && *loss <= *options.max_loss));
  std::string summary =
      fmt::format("{} against {}, on {} in ONNX Runtime\n{}", printable(options.model), printable(options.against),
                  counted(samples, "sample"), aligned_table(table, "  ", true));
  if (options.max_loss || !is_finite) {
    summary += summary_line(passed ? "passed" : "FAILED",
                            !is_finite ? "an output has another shape, or is not finite"
                            : loss     ? fmt::format("loss {:.3g}, limit {}", *loss, *options.max_loss)
                                       : "no output has a cosine on these samples");
  }
  const Json json = JsonObject{{"report_version", kReportVersion},
                               {"device", device_label()},
                               {"model", options.model},
                               {"against", options.against},
                               {"samples", samples},
                               {"outputs", outputs},
                               {"loss", or_null(loss)},
                               {"max_loss", or_null(options.max_loss)},
                               {"passed", passed},
                               {"command", command},
                               {"warnings", warnings}};
  return {dump_json(json, 2), summary, warnings, passed};
}

}  // namespace tare
