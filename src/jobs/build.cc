#include <fmt/format.h>

#include <algorithm>

#include "graph/config/patches.h"
#include "graph/config/processors.h"
#include "graph/inputs/sample_files.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/simplify.h"
#include "graph/quantize/preparation.h"
#include "graph/quantize/qdq.h"
#include "jobs/build_handover.h"
#include "jobs/build_output.h"
#include "jobs/build_recipe.h"
#include "jobs/build_report.h"
#include "jobs/options/command_line.h"
#include "pipeline/options/resources.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/summary.h"

namespace tare {
namespace {

constexpr int64_t kAnalysedSamples = 8;

BuildConfig config_of(const BuildOptions& options) {
  if (options.config.empty())
    throw Error({.place = "--config", .cause = "it is required", .remedy = "name a Pulsar2 config"});
  BuildConfig config = read_build_config(options.config, all_settings(options));
  for (const std::string key : {"input", "output_dir"}) {
    if (config.root[key].string_or("").empty()) config.root[key].fail("it is missing", fmt::format("give --{}", key));
  }
  if (!config.root["model_type"].string_or("ONNX").ends_with("ONNX")) {
    config.root["model_type"].fail("that is a format of Axera's own", "give the ONNX model that it was made from");
  }
  return config;
}

std::optional<ValueRange> range_in_u8(const QuantizedGraph& graph, const std::string& output, const Field& dtype) {
  const GraphCalibration& seen = *graph.calibration;
  if (!seen.was_seen(output) || seen.has_no_range(output)) return std::nullopt;
  if (!seen.parts().survive(output, ElementType::kU8, OpKind::kComputes)) {
    dtype.fail(fmt::format("one scale of U8 would wipe out a part of \"{}\"", output),
               "leave that output FP32, or export its parts as outputs of their own");
  }
  return seen.extent(output);
}

// A patched attribute, such as ceil_mode, may have changed a size that the source declares.
void correct_sizes(std::vector<Port>& outputs, const std::unordered_map<std::string, Shape>& seen) {
  for (Port& port : outputs) {
    if (!port.shape || !seen.contains(port.name)) continue;
    const Shape& shape = seen.at(port.name);
    if (port.shape->size() != shape.size()) port.shape.emplace(shape.size());
    for (size_t i = 0; i < shape.size(); ++i) {
      if ((*port.shape)[i].size >= 0) (*port.shape)[i].size = shape[i];
    }
  }
}

class Build {
 public:
  explicit Build(const BuildOptions& options)
      : options_(options),
        resources_(options.common),
        config_(config_of(options)),
        recipe_(build_recipe(options, config_)),
        model_(read_onnx(config_.locate(config_.root["input"]))) {}

  Report run() {
    const bool is_quantized = config_.root["model_type"].string_or("") == "QuantONNX";
    require_model_type(is_quantized);
    apply_patches(model_, config_);
    if (!is_quantized) check_layer_configs(config_, model_, report_.warnings);
    make_runnable(model_);
    // For their errors, before any long work.
    input_processing(model_, config_);
    output_processing(model_, config_);
    output_.emplace(config_, model_, options_.overwrite);
    output_->require_room(planned_files());
    const SourceModel source(std::move(model_));
    is_quantized ? pass_on(source) : quantize(source);
    const BuildFiles& names = output_->names;
    report_.add_field_notes(config_.notes);
    report_.add("command", command_line(without_folders(options_)));
    report_.add("files", output_->checksums());
    report_.add_file("page", names.page);
    const Report stored = report_.finish("", names.model, bytes_);
    write_file(output_->stage(names.report), stored.json + "\n");
    write_file(output_->stage(names.page), build_page(read_back(stored)));
    require_unchanged(source.model);
    output_->commit();
    return report_.finish(config_.root["output_dir"].string(), names.model, bytes_);
  }

 private:
  void require_model_type(bool is_quantized) const {
    bool has_pairs = false;
    for_each_node(model_.graph, [&](const Node& node) { has_pairs |= node.op == "DequantizeLinear"; });
    if (has_pairs == is_quantized) return;
    throw Error(
        {.file = model_.file,
         .cause = has_pairs ? "it is quantized already" : "model_type is QuantONNX, but it has no DequantizeLinear",
         .remedy = has_pairs ? "give the float model, or set model_type to QuantONNX" : "set model_type to ONNX"});
  }

  bool dumps_frontend() const { return config_.root["debug"]["dump_frontend_graph"].boolean_or(false); }
  bool analyses() const { return config_.quant("precision_analysis").boolean_or(false); }

  std::vector<Path> planned_files() const {
    const BuildFiles& names = output_->names;
    std::vector<Path> files{names.model, names.report, names.page, names.pulsar2_config};
    if (needs_data_file(model_)) files.push_back(data_file_of(names.model));
    if (recipe_.target_cosine > 0) files.push_back(names.layer_configs);
    if (analyses()) files.insert(files.end(), {names.analysis_table, names.analysis_json});
    if (dumps_frontend()) files.push_back(names.frontend);
    return files;
  }

  // Pulsar2 adds the processors itself, so it gets the model without them.
  void hand_over(const OnnxModel& bare, bool has_processors) {
    const BuildFiles& names = output_->names;
    const Path& name = has_processors ? names.pulsar2_model : names.model;
    if (has_processors) write_onnx(bare, output_->stage(name));
    write_file(output_->stage(names.pulsar2_config), pulsar2_config(config_, bare, name));
    report_.add_file("pulsar2_config", names.pulsar2_config);
    report_.add_file("pulsar2_model", name);
  }

  // Writes the model, and checks it. `samples` and `simulate` are null for one that was quantized already.
  void write(const OnnxModel& bare, const OutputGrids& grids, const SourceModel& source, const Samples* samples,
             const Simulator& simulate) {
    OnnxModel model = bare;
    add_processors(model, config_, grids);
    const Path file = output_->stage(output_->names.model);
    write_onnx(model, file);
    bytes_ = File::open(file).size() + (needs_data_file(model) ? File::open(data_file_of(file)).size() : 0);
    report_.add("opset", model.opset(), "opset", std::to_string(model.opset()));
    report_.add_sizes(model, bytes_);
    report_.add_output_grids(grids);
    hand_over(bare, model.graph.nodes.size() != bare.graph.nodes.size());
    const int64_t level = config_.compiler("check").integer_or(0);
    if (level == 0) {
      const Session loads(file, false);
      return;
    }
    report_.add_checks(check_file({file, model, grids, output_->staging_folder(), simulate}, source, samples, config_),
                       level);
  }

  void pass_on(const SourceModel& source) {
    OnnxModel model = source.model;
    if (model.opset() < kPerAxisOpset) raise_opset(model, kPerAxisOpset);
    config_.note("quant", "the model is quantized already, and keeps its scales");
    const auto no_range = [](const std::string&, const Field&) { return std::nullopt; };
    write(model, output_grids(model, config_, no_range), source, nullptr, nullptr);
  }

  Converted convert(const SourceModel& source, const Samples& samples) {
    resources_.budget.spare_after(fixed_memory(source.model), "quantize the model in parts");
    const bool wide = asks_for_16_bits(config_) || recipe_.target_cosine > 0 ||
                      Steering(source.model, Links(source.model.graph)).has_products();
    Converted converted =
        convert_source(source, wide ? kSixteenBitOpset : kPerAxisOpset, samples, config_, report_.warnings);
    if (recipe_.bias_correction) add_biases(converted.model);
    warn_of_lost_layers(config_, converted.model, report_.warnings);
    if (dumps_frontend()) write_onnx(converted.model, output_->stage(output_->names.frontend));
    return converted;
  }

  void note_idle_fields() {
    if (const int64_t level = config_.compiler("check").integer_or(0); level == 1 || level == 2)
      config_.note("compiler.check", "outputs may lie 1.5 times as far from the source as the simulation's do");
    if (config_.quant("smooth_quant_strength").present() && !recipe_.smoothing)
      config_.note("quant.smooth_quant_strength", "smoothing is off");
    for (const Field& entry : items_of(config_.quant("input_configs"))) {
      for (const std::string key : {"calibration_mean", "calibration_std"}) {
        if (items_of(entry[key]).empty() || entry["calibration_format"].string_or("Image") == "Image") continue;
        config_.note("quant.input_configs." + key, "only pictures are normalized, but an input processor inherits it");
      }
    }
  }

  void quantize(const SourceModel& source) {
    note_idle_fields();
    const ProgressSink& progress = options_.common.progress;
    const Samples samples(config_, source.model.graph.inputs, output_->work_folder(), progress, report_.warnings);
    Converted converted = convert(source, samples);
    QuantizedGraph graph(std::move(converted.model), converted.unfolded, config_, recipe_,
                         {source, samples, resources_.budget, resources_.compute, output_->work_folder(), progress});
    report_.add_quantization(graph, recipe_, config_);
    if (recipe_.target_cosine > 0) write_layer_configs(report_.add_raise(graph, recipe_.target_cosine));
    if (analyses()) write_analysis(graph, samples);
    OnnxModel bare = with_qdq(graph.model, graph.rounding);
    correct_sizes(bare.graph.outputs, graph.bench->shapes);
    const OutputGrids grids = output_grids(bare, config_, [&](const std::string& output, const Field& dtype) {
      return range_in_u8(graph, output, dtype);
    });
    const GraphPass simulated = simulation(graph.rounding, graph.runner);
    write(bare, grids, source, &samples,
          [&](const Frame& inputs, int64_t seed) { return graph.bench->interpreter.run(inputs, simulated, seed); });
  }

  void write_layer_configs(const Json& raised) {
    JsonArray entries;
    for (const Field& entry : items_of(config_.quant("layer_configs"))) entries.push_back(entry.json());
    if (!raised.is_null()) entries.push_back(raised);
    const Path& name = output_->names.layer_configs;
    write_file(output_->stage(name), dump_json(Json(JsonObject{{"layer_configs", entries}}), 2) + "\n");
    report_.add_file("layer_configs_file", name);
  }

  void write_analysis(const QuantizedGraph& graph, const Samples& samples) {
    const Field folder = config_.quant("input_sample_dir");
    const bool given = !folder.string_or("").empty();
    const std::vector<int64_t> chosen = samples.spread(given ? 1 : kAnalysedSamples);
    const auto input_of = [&](int64_t i) {
      return given ? read_sample_folder(config_.locate(folder), graph.model.graph.inputs) : samples.read(chosen[i]);
    };
    const auto [table, json] = report_.add_analysis(
        graph, analyse(*graph.bench, *graph.placement, graph.rounding, std::ssize(chosen), input_of),
        config_.quant("precision_analysis_method").string_or("PerLayer"));
    write_file(output_->stage(output_->names.analysis_table), table);
    write_file(output_->stage(output_->names.analysis_json), dump_json(json, 2) + "\n");
  }

  const BuildOptions& options_;
  Resources resources_;
  BuildConfig config_;
  GraphRecipe recipe_;
  OnnxModel model_;  // Until it becomes the source.
  std::optional<BuildOutput> output_;
  BuildReport report_;
  int64_t bytes_ = 0;
};

}  // namespace

Report build(const BuildOptions& options) { return Build(options).run(); }

}  // namespace tare
