// Prepares the user's model for quantization. Each rewrite is run beside the source, and is undone or refused if it
// changes an output.
#include "graph/quantize/build_steps.h"

#include <fmt/format.h>

#include "base/strings.h"
#include "graph/onnx/opsets.h"
#include "graph/onnx/simplify.h"

namespace tare {
namespace {

constexpr int64_t kComparedSamples = 2;
// These are relative errors of an output. Reordered sums stay below the first, and FP16's rounding below the second.
constexpr double kReordered = 1e-3;
constexpr double kRetyped = 0.05;

// The outputs of one form of the model, to compare the next form with.
class Baseline {
 public:
  Baseline(const OnnxModel& model, const Samples& samples) : samples_(samples), outputs_(run(model)) {}

  // Returns why `model` cannot replace the baseline, or "".
  std::string fault_of(const OnnxModel& model, double share) const {
    Outputs own;
    try {
      own = run(model);
    } catch (const Error& error) {
      if (error.problem().fault != Fault::kInput) throw;
      // The report keeps this, so it does not name the sample.
      const std::string& place = error.problem().place;
      return fmt::format("{} would not run", place.substr(0, place.rfind(", on the sample ")));
    }
    for (size_t i = 0; i < own.size(); ++i) {
      if (!Agreement(outputs_[i], own[i]).is_within(share))
        return fmt::format("the output {} would change", model.graph.outputs[i % model.graph.outputs.size()].name);
    }
    return "";
  }

 private:
  using Outputs = std::vector<Tensor>;  // Each sample's outputs follow the previous sample's.

  Outputs run(const OnnxModel& model) const {
    NodeRunner runner(model);
    const Interpreter interpreter(model, runner);
    Outputs outputs;
    for (const int64_t sample : samples_.spread(kComparedSamples))
      append(outputs, samples_.naming(sample, [&] { return interpreter.run(samples_.read(sample), {}, sample); }));
    return outputs;
  }

  const Samples& samples_;
  Outputs outputs_;
};

// Returns whether the model has changed.
bool retype(OnnxModel& model, const Baseline& baseline, std::vector<std::string>& warnings) {
  const std::vector<std::string> names = mapped(compute_in_f32(model), element_name);
  if (names.empty()) return false;
  if (const std::string fault = baseline.fault_of(model, kRetyped); !fault.empty()) {
    throw Error({.file = model.file,
                 .cause = fmt::format("its {} weights can be quantized only if it computes in FP32, and then {}",
                                      comma_list(names), fault),
                 .remedy = "export the model in FP32"});
  }
  warnings.push_back(fmt::format(
      "the model now computes in FP32 in place of {}; its inputs and outputs keep their types", comma_list(names)));
  return true;
}

void upgrade(OnnxModel& model, int64_t opset, const Baseline& baseline, std::vector<std::string>& warnings) {
  std::string fault;
  for (const int64_t tried : {kSixteenBitOpset, kPerAxisOpset}) {
    if (tried > opset || tried <= model.opset()) continue;
    OnnxModel upgraded = model;
    upgrade_opset(upgraded, tried);
    const std::string own = baseline.fault_of(upgraded, kReordered);
    if (own.empty()) model = std::move(upgraded);
    if (fault.empty()) fault = own;
  }
  if (model.opset() >= opset) return;
  warnings.push_back(fmt::format(
      "in opset {}, {}; so the model has opset {}, with the com.microsoft QuantizeLinear that only ONNX Runtime runs",
      opset, fault, model.opset()));
}

OnnxModel simplified(OnnxModel model, bool optimizes) {
  NodeRunner runner(model);
  prune(model);
  fold_constants(model, runner, !optimizes);
  prune(model);
  if (optimizes) fold_batch_norms(model);
  prune(model);
  return model;
}

}  // namespace

PreparedModel prepare_model(const SourceModel& source, int64_t opset, const Samples& samples, const BuildConfig& config,
                            std::vector<std::string>& warnings) {
  OnnxModel model = source.model;
  std::optional<Baseline> baseline(std::in_place, model, samples);
  if (retype(model, *baseline, warnings)) baseline.emplace(model, samples);
  upgrade(model, opset, *baseline, warnings);
  const Field settings = config.root["onnx_opt"];
  OnnxModel folded = simplified(model, !settings["disable_onnx_optimization"].boolean_or(false));
  const std::string fault = baseline->fault_of(folded, kReordered);
  if (fault.empty()) return {std::move(folded), std::move(model.graph)};
  if (settings["model_check"].boolean_or(false)) {
    throw Error({.file = model.file,
                 .cause = "model_check: once the graph is optimized, " + fault,
                 .remedy = "set onnx_opt.disable_onnx_optimization"});
  }
  warnings.push_back("batch norms are not folded, since " + fault);
  NodeRunner runner(model);
  PreparedModel result{model, model.graph};
  fold_constants(result.model, runner, false);
  prune(result.model);
  return result;
}

}  // namespace tare
