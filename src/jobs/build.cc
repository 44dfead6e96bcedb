#include <fmt/format.h>

#include <algorithm>

#include "graph/onnx_file.h"
#include "graph/patches.h"
#include "graph/processors.h"
#include "graph/qdq.h"
#include "graph/sample_files.h"
#include "graph/simplify.h"
#include "jobs/build_output.h"
#include "jobs/build_recipe.h"
#include "jobs/build_report.h"
#include "jobs/command_line.h"
#include "jobs/pages.h"
#include "jobs/report_json.h"
#include "jobs/resources.h"
#include "jobs/summary.h"

namespace tare {
namespace {

constexpr int64_t kPerAxisOpset = 13;
constexpr int64_t kSixteenBitOpset = 21;
constexpr int64_t kAnalysedSamples = 8;

BuildConfig read_config(const BuildOptions& options) {
  if (options.config.empty())
    throw Error({.place = "--config", .cause = "it is required", .remedy = "name a Pulsar2 config"});
  BuildConfig config = read_build_config(options.config, all_settings(options));
  for (const std::string key : {"input", "output_dir"}) {
    if (config.root[key].string_or("").empty()) config.root[key].fail("it is missing", fmt::format("give --{}", key));
  }
  if (!config.root["model_type"].string_or("ONNX").ends_with("ONNX")) {
    config.root["model_type"].fail("that is a format of Axera's own", "give the ONNX model that it was made from");
  }
  const int64_t level = config.compiler("check").integer_or(0);
  if (level < 0 || level > 3) config.compiler("check").fail_type("0, 1, 2 or 3");
  return config;
}

class Build {
 public:
  explicit Build(const BuildOptions& options)
      : options_(options),
        resources_(options.common),
        config_(read_config(options)),
        recipe_(build_recipe(options, config_)),
        model_(read_onnx(config_.locate(config_.root["input"]))) {}

  Report run() {
    const bool is_quantized = config_.root["model_type"].string_or("") == "QuantONNX";
    require_model_type(is_quantized);
    apply_patches(model_, config_);
    if (!is_quantized) check_layer_configs(config_, model_, report_.warnings);
    const bool wide = asks_for_16_bits(config_) || recipe_.target_cosine > 0;
    const int64_t opset = std::clamp(model_.opset(), wide ? kSixteenBitOpset : kPerAxisOpset, kNewestOpset);
    if (opset != model_.opset()) change_opset(model_, opset);
    report_.add("opset", opset, "opset", std::to_string(opset));
    // For their errors, before any long work.
    input_processing(model_, config_);
    output_processing(model_, config_);
    output_.emplace(config_, model_.file, options_.overwrite);
    is_quantized ? pass_on() : quantize();
    const Path model = output_->final_path(output_->model_name());
    const Path for_pulsar2 = output_->beside_model(".pulsar2.json");
    write_file(output_->stage(for_pulsar2), pulsar2_config(config_, model));
    const Path page = output_->beside_model(".report.html");
    report_.add("command", command_line(options_), "report", output_->final_path(page).string());
    const Report report = report_.finish(model, bytes_, output_->final_path(for_pulsar2), config_.notes);
    write_file(output_->stage(output_->beside_model(".report.json")), report.json + "\n");
    write_file(output_->stage(page), build_page(read_back(report)));
    output_->commit();
    return report;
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

  Path write(OnnxModel model) {
    add_processors(model, config_);
    Path file = output_->stage(output_->model_name());
    write_onnx(model, file);
    bytes_ = File::open(file).size() + (needs_data_file(model) ? File::open(file.string() + kDataSuffix).size() : 0);
    report_.add_sizes(model, bytes_);
    return file;
  }

  void pass_on() {
    const Path file = write(model_);
    config_.note("quant", "the model is quantized already, and keeps its scales");
    if (config_.compiler("check").integer_or(0) == 0) return;
    for (const bool optimized : {false, true}) const Session loaded(file, optimized);
    config_.note("compiler.check", "ONNX Runtime loads the file, with its optimizations off and on");
  }

  void simplify(const Samples& samples) {
    const Field settings = config_.root["onnx_opt"];
    const bool optimizes = !settings["disable_onnx_optimization"].boolean_or(false);
    const bool checks = settings["model_check"].boolean_or(false);
    NodeRunner runner(model_);
    const auto outputs = [&] {
      return checks ? Interpreter(model_, runner).run(samples.read(0)) : std::vector<Tensor>();
    };
    const std::vector<Tensor> before = outputs();
    fold_constants(model_, runner, !optimizes);
    prune(model_);
    if (optimizes) fold_batch_norms(model_);
    if (recipe_.bias_correction) add_biases(model_);
    prune(model_);
    const std::vector<Tensor> after = outputs();
    for (size_t i = 0; i < before.size(); ++i) {
      const Similarity own = before[i].is_f32() ? Similarity(before[i], after[i]) : Similarity();
      if (own.error <= 1e-6 * own.reference) continue;
      throw Error({.file = model_.file,
                   .place = model_.graph.outputs[i].name,
                   .cause = "model_check: it differs once the graph is optimized",
                   .remedy = "set onnx_opt.disable_onnx_optimization"});
    }
    warn_of_lost_layers(config_, model_, report_.warnings);
    if (config_.root["debug"]["dump_frontend_graph"].boolean_or(false))
      write_onnx(model_, output_->stage("frontend/optimized.onnx"));
  }

  void note_idle_fields() {
    if (config_.quant("smooth_quant_strength").present() && !recipe_.smoothing)
      config_.note("quant.smooth_quant_strength", "smoothing is off");
    for (const Field& entry : items_of(config_.quant("input_configs"))) {
      for (const std::string key : {"calibration_mean", "calibration_std"}) {
        if (items_of(entry[key]).empty() || entry["calibration_format"].string_or("Image") == "Image") continue;
        config_.note("quant.input_configs." + key, "only pictures are normalized, but an input processor inherits it");
      }
    }
  }

  void quantize() {
    note_idle_fields();
    const Samples samples(config_, model_.graph.inputs, output_->work_folder(), options_.common.progress,
                          report_.warnings);
    const Graph source = model_.graph;
    simplify(samples);
    QuantizedGraph graph(
        std::move(model_), source, config_, recipe_,
        {samples, resources_.budget, resources_.compute, output_->work_folder(), options_.common.progress});
    report_.add_quantization(graph, recipe_, config_);
    if (recipe_.target_cosine > 0) write_layer_configs(report_.add_raise(graph, recipe_.target_cosine));
    if (config_.quant("precision_analysis").boolean_or(false)) write_analysis(graph, samples);
    const Path file = write(with_qdq(graph.model, graph.rounding));
    const int64_t level = config_.compiler("check").integer_or(0);
    if (level == 0) return;
    if (level < 3)
      config_.note("compiler.check",
                   "outputs may differ from the simulation by 1.5 times its error, since integer sums round otherwise");
    const Frame sample = samples.read(samples.count() / 2);
    report_.add_checks(check_file(file, graph.model, simulation(graph.rounding, graph.runner), config_, sample), level);
  }

  void write_layer_configs(const Json& raised) {
    Json::Array entries;
    for (const Field& entry : items_of(config_.quant("layer_configs"))) entries.push_back(entry.json());
    if (!raised.is_null()) entries.push_back(raised);
    const Path name = output_->beside_model(".layer_configs.json");
    write_file(output_->stage(name), Json(Json::Object{{"layer_configs", entries}}).dump(2) + "\n");
    report_.add("layer_configs_file", output_->final_path(name).string(), "", output_->final_path(name).string());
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
    write_file(output_->stage("quant/debug/precision_analysis.txt"), table);
    write_file(output_->stage("quant/debug/precision_analysis.json"), json.dump(2) + "\n");
  }

  const BuildOptions& options_;
  Resources resources_;
  BuildConfig config_;
  GraphRecipe recipe_;
  OnnxModel model_;
  std::optional<BuildOutput> output_;
  BuildReport report_;
  int64_t bytes_ = 0;
};

}  // namespace

Report build(const BuildOptions& options) { return Build(options).run(); }

}  // namespace tare
