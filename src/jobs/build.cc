// tare build: quantizes an ONNX graph as a Pulsar2 config describes, and writes a QDQ model.
#include "graph/onnx/onnx_file.h"
#include "graph/output/output_folder.h"
#include "graph/output/pulsar2_config.h"
#include "graph/quantize/build_steps.h"
#include "graph/quantize/recipe.h"
#include "jobs/options/command_line.h"
#include "pipeline/options/resources.h"
#include "report/build_report.h"
#include "report/pages.h"

namespace tare {
namespace {

class Build {
 public:
  explicit Build(const BuildOptions& options)
      : options_(options),
        resources_(options.common),
        config_(build_config(options)),
        recipe_(build_recipe(options, config_)),
        model_(read_patched_model(config_, resources_.budget, report_.warnings)),
        output_(config_, model_, options.overwrite, page_start("build")) {}

  Report run() {
    return output_.run([&] { return build(); });
  }

 private:
  Report build() {
    output_.require_writable(planned_files());
    const SourceModel source(std::move(model_));
    if (is_prequantized(config_)) {
      report_.add_npu_limits(npu_limits(config_, Structure(source.model, true), nullptr, {}));
      write_model(keep_qdq(source, config_), source, nullptr, nullptr);
    } else {
      quantize(source);
    }
    report_.add_field_notes(config_.notes);
    report_.store(output_, command_line(without_folders(options_)));
    require_unchanged(source.model);
    output_.commit();
    return report_.finish(config_.root["output_dir"].string(), names_.model);
  }

  bool dumps_frontend() const { return config_.root["debug"]["dump_frontend_graph"].boolean_or(false); }
  bool analyses_precision() const { return config_.quant("precision_analysis").boolean_or(false); }

  std::vector<Path> planned_files() const {
    std::vector<Path> files{names_.model, names_.report, names_.page, names_.pulsar2_config};
    if (needs_data_file(model_)) files.push_back(data_file_of(names_.model));
    if (recipe_.target_cosine > 0) files.push_back(names_.layer_configs);
    if (analyses_precision()) files.insert(files.end(), {names_.analysis_table, names_.analysis_json});
    if (dumps_frontend()) files.push_back(names_.frontend);
    return files;
  }

  void quantize(const SourceModel& source) {
    note_unused_fields(config_, recipe_);
    const ProgressSink& progress = options_.common.progress;
    const Samples samples(config_, source.model.graph.inputs, output_.work_folder(), progress, report_.warnings);
    resources_.budget.spare_after(fixed_memory(source.model), "quantize the model in parts");
    PreparedModel floats = float_graph(source, samples, config_, recipe_, report_.warnings);
    if (dumps_frontend()) write_onnx(floats.model, output_.stage(names_.frontend));

    BuildOptions shaping = without_folders(options_);
    std::tie(shaping.common, shaping.overwrite) = std::pair(CommonOptions(), false);
    ResumeLog log(output_.resume_file(job_identity(
        source.model, samples,
        command_line(shaping) + dump_json(config_.root["quant"].json()) + dump_json(config_.root["onnx_opt"].json()))));
    QuantizedGraph graph(
        std::move(floats.model), floats.unfolded, config_, recipe_,
        {source, samples, resources_.budget, resources_.compute, output_.work_folder(), progress, log});

    report_.add_quantization(graph, recipe_, config_);
    report_.add_npu_limits(
        npu_limits(config_, graph.context->structure, &graph.placement.value(), graph.context->shapes));
    if (recipe_.target_cosine > 0) {
      write_file(output_.stage(names_.layer_configs), report_.add_search(graph, recipe_.target_cosine, config_));
      report_.add_file("layer_configs_file", names_.layer_configs);
    }
    if (analyses_precision()) {
      const auto [table, json] = report_.add_analysis(graph, precision_analysis(graph, samples, config_), config_);
      write_file(output_.stage(names_.analysis_table), table);
      write_file(output_.stage(names_.analysis_json), json);
    }
    const QdqModel qdq = export_qdq(graph, config_);
    const GraphPass simulated = simulation(graph.rounding, graph.runner);
    write_model(qdq, source, &samples, [&](const TensorMap& inputs, int64_t seed) {
      return graph.context->interpreter.run(inputs, simulated, seed);
    });
  }

  // Writes the model and checks it. `samples` and `simulate` are null for a model that was quantized already.
  void write_model(const QdqModel& qdq, const SourceModel& source, const Samples* samples, const Simulator& simulate) {
    OnnxModel model = qdq.model;
    add_processors(model, config_, qdq.grids);
    const Path file = output_.stage(names_.model);
    write_onnx(model, file);
    report_.add_model(model, file, qdq.grids);
    write_for_pulsar2(qdq.model, model.graph.nodes.size() != qdq.model.graph.nodes.size());
    const int64_t level = config_.compiler("check").integer_or(0);
    if (!fits_in_runtime(resources_.budget, model)) {
      report_.add_unloaded(level != 0);
    } else if (level != 0) {
      report_.add_checks(
          check_file({file, model, qdq.grids, output_.staging_folder(), simulate}, source, samples, config_), level);
    } else {
      const Session loads(file, false);  // ONNX Runtime must at least load the file.
    }
  }

  // Pulsar2 adds the processors itself, so it gets a copy of the model without them.
  void write_for_pulsar2(const OnnxModel& bare, bool has_processors) {
    const Path& name = has_processors ? names_.pulsar2_model : names_.model;
    if (has_processors) write_onnx(bare, output_.stage(name));
    write_file(output_.stage(names_.pulsar2_config), pulsar2_config(config_, bare, name));
    report_.add_file("pulsar2_config", names_.pulsar2_config);
    report_.add_file("pulsar2_model", name);
  }

  const BuildOptions& options_;
  Resources resources_;
  BuildConfig config_;
  GraphRecipe recipe_;
  BuildReport report_;
  OnnxModel model_;  // run() moves it into the SourceModel.
  BuildOutput output_;
  const BuildFiles& names_ = output_.names;
};

}  // namespace

Report build(const BuildOptions& options) { return Build(options).run(); }

}  // namespace tare
