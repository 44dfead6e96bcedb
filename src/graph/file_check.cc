#include "graph/file_check.h"

#include <algorithm>
#include <cmath>

#include "graph/processors.h"
#include "graph/sample_files.h"
#include "text/regex.h"

namespace tare {
namespace {

Frame frame_of(const std::vector<Port>& ports, const std::vector<Tensor>& values) {
  Frame frame;
  for (size_t i = 0; i < ports.size(); ++i) frame[ports[i].name] = values[i];
  return frame;
}

Tensor as_floats(const Tensor& tensor, NodeRunner& runner) {
  if (tensor.is_f32()) return tensor;
  return runner.run({"Cast", {"in"}, {"out"}, {{"to", static_cast<int64_t>(ElementType::kF32)}}}, {tensor})[0];
}

// Sums in another order move a value to the next code now and then, and later layers then round otherwise. Two runs
// whose roundings are unrelated lie 1.41 times as far apart as each lies from the float model.
void judge(OutputCheck& check, const Similarity& to_file, const Similarity& to_floats, const BuildConfig& config) {
  constexpr double kApart = 1.5;
  const double norm = std::max(std::sqrt(to_file.reference), 1e-30);
  check.cosine = to_file.cosine();
  check.distance = std::sqrt(to_file.error) / norm;
  const double absolute = config.compiler("check_atol").number_or(0) * std::sqrt(static_cast<double>(to_file.count));
  check.tolerance =
      config.compiler("check_rtol").number_or(1e-5) + ((absolute + (kApart * std::sqrt(to_floats.error))) / norm);
  check.passed = check.distance <= check.tolerance;
  if (config.compiler("check").integer() != 3) return;
  check.tolerance = config.compiler("check_cosine_simularity").number_or(0.999);
  check.passed = check.cosine >= check.tolerance;
}

}  // namespace

std::vector<OutputCheck> check_file(const Path& file, const OnnxModel& model, const GraphPass& simulated,
                                    BuildConfig& config, const Frame& sample) {
  NodeRunner runner(model);
  const OnnxModel before = input_processing(model, config);
  const OnnxModel after = output_processing(model, config);
  const Field folder = config.compiler("input_sample_dir");
  const Frame fed = folder.string_or("").empty() ? unprocessed(before, config, model.graph.inputs, sample)
                                                 : read_sample_folder(config.locate(folder), before.graph.inputs);
  const Frame inputs = frame_of(model.graph.inputs, Interpreter(before, runner).run(fed));
  const auto outputs_of = [&](const GraphPass& pass) {
    return Interpreter(after, runner).run(frame_of(after.graph.inputs, Interpreter(model, runner).run(inputs, pass)));
  };
  const std::vector<Tensor> floats = outputs_of({});
  const std::vector<Tensor> expected = outputs_of(simulated);
  std::vector<std::string> names;
  names.reserve(model.graph.outputs.size());
  for (const Port& port : model.graph.outputs) names.push_back(port.name);
  const std::vector<Field> spared = items_of(config.compiler("check_tensor_black_list"));
  std::vector<OutputCheck> checks;
  for (const bool optimized : {false, true}) {
    const std::vector<Tensor> got = Session(file, optimized).run(fed, names);
    for (size_t i = 0; i < names.size(); ++i) {
      const auto matches = [&](const Field& pattern) {
        return Regex(pattern.string(), pattern.file()).matches(names[i]);
      };
      if (got[i].foreign || std::ranges::any_of(spared, matches)) continue;
      const Tensor own = as_floats(expected[i], runner);
      judge(checks.emplace_back(names[i], optimized), {own, as_floats(got[i], runner)},
            {own, as_floats(floats[i], runner)}, config);
    }
  }
  return checks;
}

}  // namespace tare
