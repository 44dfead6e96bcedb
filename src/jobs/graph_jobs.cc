#include "jobs/graph_jobs.h"

#include <algorithm>

#include "audit/graph_checks.h"
#include "base/option_errors.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "graph/onnx/simplify.h"
#include "graph/output/output_folder.h"
#include "jobs/options/command_line.h"
#include "jobs/options/table.h"
#include "pipeline/options/resources.h"
#include "report/graph_report.h"
#include "report/pages.h"
#include "report/report_json.h"
#include "report/reports.h"
#include "report/stored_paths.h"

namespace tare {
namespace {

template <class Options>
void require_only(Options options, std::initializer_list<std::string_view> taken) {
  for (const Option& option : option_table(options)) {
    if (option.is_positional() || option.group == kCommonOptionsGroup || contains(taken, option.name)) continue;
    if (!option.values().empty()) refuse_option(option.name, "it has no meaning for an ONNX model", "leave it out");
  }
  if (world().count() > 1) refuse_option("mpirun", "an ONNX model takes one process", "run tare without it");
}

void require_floats(const OnnxModel& model) {
  const auto is_quantized = [](const Node& node) {
    return node.op.ends_with("uantizeLinear") || node.op.ends_with("Integer") || node.op == "MatMulNBits";
  };
  if (has_node(model.graph, is_quantized))
    throw Error({.file = model.file, .cause = "it is quantized already", .remedy = "give the float model"});
}

OnnxModel read_float_model(const std::string& path, const GraphRequest& request, const MemoryBudget& budget) {
  OnnxModel model = read_within(budget, path, request.config.work_folder());
  require_floats(model);
  check_exclusions(request.scheme, model);
  make_runnable(model);
  return model;
}

class GraphJob {
 public:
  explicit GraphJob(const QuantizeOptions& options)
      : options_(options),
        resources_(options.common),
        request_(options),
        source_(read_float_model(options.model, request_, resources_.budget)),
        output_(request_.config, source_.model, options.overwrite, page_start("build")) {}

  Report run() {
    return output_.run([&] { return quantize(); });
  }

 private:
  Report quantize() {
    output_.require_writable({names_.model, data_file_of(names_.model), names_.report, names_.page});
    const Path& work_folder = output_.work_folder();
    Samples samples = request_.calib.empty() ? Samples(work_folder)
                                             : Samples(request_.calib, source_.model, request_.samples, work_folder);
    samples.hold_back();
    resources_.budget.spare_after(fixed_memory(source_.model), "quantize the model in parts");
    OnnxModel floats = float_graph(source_, samples, request_, report_.warnings);
    if (request_.calib.empty()) {
      quantize_without_data(floats);
    } else {
      quantize_with(samples, std::move(floats));
    }
    report_.store(output_, command_line(without_folders(options_)));
    require_unchanged(source_.model);
    output_.commit();
    return report_.finish(request_.config.root["output_dir"].string(), names_.model);
  }

  void quantize_without_data(const OnnxModel& floats) {
    const Structure structure(floats, true);
    GraphRounding rounding;
    WeightRounder(structure, request_.recipe.has(kWeightScales))
        .add_kernels(LayerForms(structure, request_.scheme, nullptr).precisions(), rounding);
    write_and_load(structure, rounding);
  }

  void quantize_with(const Samples& samples, OnnxModel floats) {
    QuantizeOptions shaping = without_folders(options_);
    std::tie(shaping.common, shaping.overwrite) = std::pair(CommonOptions(), false);
    ResumeLog log(output_.resume_file(job_identity(source_.model, samples, command_line(shaping))));
    const QuantizedGraph graph(std::move(floats), request_.scheme, request_.recipe,
                               {source_, samples, resources_.budget, resources_.compute, output_.work_folder(),
                                options_.common.progress, log});
    const std::optional<Session> file = write_and_load(graph.context->structure, graph.rounding);
    const std::vector<std::string> outputs = mapped(graph.model.graph.outputs, &Port::name);
    const auto run_file = [&](int64_t sample) { return file->run(samples.read(sample), outputs); };
    // Only the simulation draws the source's random numbers.
    add_calibration(graph, request_,
                    !file || has_node(graph.model.graph, is_random)
                        ? graph.cosines
                        : OutputComparer(*graph.context, samples.held_back()).measure(run_file),
                    report_);
  }

  std::optional<Session> write_and_load(const Structure& structure, const GraphRounding& rounding) {
    add_linears(structure, rounding, request_, report_);
    OnnxModel model = with_qdq(structure.model, rounding);
    share_constants(model);
    const Path file = output_.stage(names_.model);
    write_onnx(model, file);
    report_.add_model(model, file, {});
    if (fits_in_runtime(resources_.budget, model)) return Session(file, true);
    report_.add_unloaded(false);
    return std::nullopt;
  }

  const QuantizeOptions& options_;
  Resources resources_;
  GraphRequest request_;
  const SourceModel source_;
  BuildOutput output_;
  const BuildFiles& names_ = output_.names;
  BuildReport report_;
};

}  // namespace

void refuse_onnx_folder(const Path& path) {
  if (!is_folder(path) || path_exists(path / "config.json")) return;
  for (const Path& file : list_folder(path)) {
    if (is_onnx_name(file.string()))
      throw Error({.file = path,
                   .cause = "it holds an ONNX model, and no checkpoint",
                   .remedy = "name the file: " + printable(file.string())});
  }
}

Report quantize_graph(const QuantizeOptions& options) {
  require_only(options, {"--output", "--algo", "--method", "--group-size", "--exclude", "--calib", "--calib-samples",
                         "--overwrite"});
  return GraphJob(options).run();
}

Report verify_graph(const VerifyOptions& options, const Path& file) {
  require_only(options, {"--against"});
  if (!options.against.empty() && !is_onnx_name(options.against))
    refuse_option("--against", "an ONNX model is compared with its source", "name the float .onnx file");
  const Resources resources(options.common);
  const ProgressSink& progress = options.common.progress;
  const auto read = [&](const Path& path) {
    return read_within(resources.budget, path, std::filesystem::temp_directory_path());
  };
  std::optional<OnnxModel> source;
  if (!options.against.empty()) require_floats(source.emplace(read(options.against)));
  Verification result{.is_onnx = true};
  Findings& findings = result.findings;
  OnnxModel model;
  if (!findings.attempt([&] { model = read(file); })) return verify_report(options.checkpoint, result, {});
  GraphWeights graph(model);
  audit_qdq(graph, findings, progress);
  std::optional<double> cosine;
  if (fits_in_runtime(resources.budget, model) && (!source || fits_in_runtime(resources.budget, *source))) {
    cosine = audit_runs(model, source ? &*source : nullptr, findings);
  } else {
    findings.skip("whether ONNX Runtime loads and runs it", "that takes more memory than there is");
  }
  if (source) {
    result.errors = compare_graphs(graph, *source, cosine, findings, progress);
  } else {
    findings.skip("whether the weights are the source's", "give --against");
  }
  return verify_report(options.checkpoint, result, {});
}

Report evaluate_graph(const EvaluateOptions& options) {
  require_only(options, {"--against", "--data", "--samples", "--max-loss"});
  if (!is_onnx_name(options.against))
    refuse_option("--against", "an ONNX model is scored against its source", "name the float .onnx file");
  if (options.data.empty()) refuse_option("--data", "it is required", "name samples that were not calibrated on");
  const Resources resources(options.common);
  const OnnxModel model =
      read_onnx(is_folder(options.model) ? Path(options.model) / kUsualModelName : Path(options.model), false);
  const OnnxModel source = read_onnx(options.against, false);
  const Samples samples(options.data, source, options.samples > 0 ? options.samples : Field::kMaxCount,
                        std::filesystem::temp_directory_path());
  std::vector<std::string> warnings = samples.warnings;
  if (has_node(source.graph, is_random))
    warnings.emplace_back("the models draw different random numbers, which counts as error");
  return scores_report(options, score_outputs(model, source, samples, options.common.progress), samples.count(),
                       command_line(options), warnings);
}

}  // namespace tare
