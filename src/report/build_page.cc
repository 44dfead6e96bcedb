#include <algorithm>

#include "graph/config/config.h"
#include "report/error_map.h"
#include "report/page_parts.h"
#include "report/pages.h"

namespace tare {
namespace {

Html overview(const Field& report) {
  std::vector<double> cosines;
  if (report["output_cosines"].present()) {
    for (const auto& [output, cosine] : report["output_cosines"].members()) cosines.push_back(cosine.number_or(0));
  }
  return headline(
             {{"size", format_size(report["total_size"].integer())},
              {"least cosine of an output", cosines.empty() ? "" : fmt::format("{:.6f}", std::ranges::min(cosines))},
              {"target cosine", report["search"].present() ? verdict(report["search"]["reached"]) : Html()},
              {"check in ONNX Runtime", verdict(report["check"]["passed"])},
              {"opset", text_of(report["opset"])}}) +
         fact_list({{"Calibration", text_of(report["calibration"])},
                    {"Nodes", text_of(report["node_types"])},
                    {"Steps", text_of(report["steps"])},
                    {"Cosines", text_of(report["output_cosines"])},
                    {"Raised", text_of(report["search"]["layer_configs"])},
                    {"Masks", text_of(report["masks"])},
                    {"U8 outputs", text_of(report["output_scales"])},
                    {"One scale", text_of(report["cache_loops"])},
                    {"NPU only", text_of(report["hardware_fields"])}});
}

Html analysis_section(const Field& report) {
  std::vector<Field> nodes = items_of(report["precision_analysis"]);
  std::ranges::stable_sort(nodes, {}, [](const Field& node) { return node["per_layer"]["cosine"].number_or(0); });
  return html_section("Precision analysis", "Each node against the float model, the worst alone first.",
                      object_table(nodes, {{"Node", "node"},
                                           {"Operator", "op_type"},
                                           {"Type", "data_type"},
                                           {"Alone", "per_layer"},
                                           {"End to end", "end_to_end"}}));
}

Html check_section(const Field& report) {
  std::vector<Field> outputs = items_of(report["check"]["outputs"]);
  std::ranges::stable_partition(outputs, [](const Field& output) { return !output["passed"].boolean(); });
  return html_section("Check", "ONNX Runtime on the written file, against the source.",
                      object_table(outputs, {{"Output", "output"},
                                             {"Optimized", "optimized"},
                                             {"Cosine", "cosine"},
                                             {"Distance", "distance"},
                                             {"Tolerance", "tolerance"},
                                             {"Result", "passed"},
                                             {"Failure", "failure"}}));
}

}  // namespace

std::string build_page(const Field& report) {
  const Html fallbacks =
      fallback_section({{"In FP32, by a rule or since tare does not round their operators", report["fp32_nodes"]},
                        {"Of those, on the way to a shape, a count or an index", report["steering_nodes"]},
                        {"With no scale, since one would wipe out a part of each", report["uneven_tensors"]},
                        {"In FP32, since no sample reached them, or they lie in a Scan", report["unreached_nodes"]},
                        {"Rounded to nearest, since they are shared, transposed, in a body, or saw too few rows",
                         report["unsolved_nodes"]}});
  const Html replaced =
      html_section("Fields for which tare does something else", {},
                   object_table(report["replaced_fields"].items(), {{"Field", "field"}, {"Instead", "instead"}}));
  return html_page("build", report["output"].string(),
                   overview(report) + warning_section(report) + size_section(report) + error_sections(report) +
                       analysis_section(report) + check_section(report) + fallbacks + replaced +
                       command_section(report));
}

}  // namespace tare
