#include "graph/quantize/file_check.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "graph/inputs/sample_files.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/random_operators.h"
#include "text/regex.h"

namespace tare {
namespace {

constexpr int64_t kCheckedSamples = 4;

TensorMap frame_of(const std::vector<Port>& ports, const std::vector<Tensor>& values) {
  TensorMap frame;
  for (size_t i = 0; i < ports.size(); ++i) frame[ports[i].name] = values[i];
  return frame;
}

// A new session restarts its random generators, so a model with random nodes gets a seeded copy for each run.
class FileRunner {
 public:
  FileRunner(const CheckedFile& file, bool optimized) : file_(file), optimized_(optimized) {
    if (std::ranges::none_of(file.written.graph.nodes, is_random)) session_.emplace(file.path, optimized);
  }

  // A U8 output is returned dequantized.
  std::vector<Tensor> run(const TensorMap& fed, int64_t seed) const {
    std::vector<Tensor> outputs = (session_ ? *session_ : seeded(seed)).run(fed, names_);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto grid = file_.grids.find(names_[i]);
      if (grid == file_.grids.end()) continue;
      outputs[i] = as_f32(outputs[i]);
      for (float& value : outputs[i].values())
        value = (value - static_cast<float>(grid->second.zero)) * grid->second.scale;
    }
    return outputs;
  }

 private:
  Session seeded(int64_t seed) const {
    OnnxModel copy = file_.written;
    Namer namer(copy);
    for (Node& node : copy.graph.nodes) {
      set_seeds(node, seed);
      if (!node.is("Dropout") || !is_random(node)) continue;
      // The optimizer removes a Dropout whose mask is not read, even one that is training.
      node.outputs.resize(2);
      if (node.outputs[1].empty()) node.outputs[1] = namer.fresh("mask");
      if (!contains(names_, node.outputs[1])) copy.graph.outputs.push_back({node.outputs[1], ElementType::kBool});
    }
    const Path path = file_.work_folder / "seeded copy";
    write_onnx(copy, path);
    return {path, optimized_};
  }

  const CheckedFile& file_;
  bool optimized_;
  std::vector<std::string> names_ = mapped(file_.written.graph.outputs, &Port::name);
  std::optional<Session> session_;
};

// Integer kernels round differently from the simulation, and later layers amplify that. So the file's error need only
// be of the same size as the simulation's.
OutputCheck judge(OutputCheck check, const Agreement& file, const Agreement& simulated, const BuildConfig& config) {
  constexpr double kLeeway = 1.5;
  const bool by_cosine = config.compiler("check").integer() == 3;
  const double norm = std::max(std::sqrt(file.sums.reference), 1e-30);
  const double absolute = config.compiler("check_atol").number_or(0) * std::sqrt(static_cast<double>(file.sums.count));
  check.cosine = file.is_evidence() ? file.cosine() : 0;
  check.distance = std::sqrt(file.sums.error) / norm;
  check.tolerance = by_cosine ? config.compiler("check_cosine_simularity").number_or(0.999)
                              : config.compiler("check_rtol").number_or(1e-5) +
                                    ((absolute + (kLeeway * std::sqrt(simulated.sums.error))) / norm);
  if (file.sums.reference == 0) {
    check.failure = "the source gives only zeros or no numbers here, so nothing is shown";
  } else if (!by_cosine && check.tolerance >= 1) {
    check.failure = "the tolerance is so wide that an output of zeros would meet it";
  } else if (by_cosine ? check.cosine < check.tolerance : check.distance > check.tolerance) {
    check.failure = "it is too far from the source";
  }
  return check;
}

// Rounds the simulation's outputs as output_dtype asks.
std::vector<Tensor> on_grids(std::vector<Tensor> outputs, const std::vector<Port>& ports, const OutputGrids& grids) {
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!grids.contains(ports[i].name)) continue;
    outputs[i] = outputs[i].clone();
    round_affine(outputs[i].values(), grids.at(ports[i].name), outputs[i].values().data());
  }
  return outputs;
}

}  // namespace

TensorMap noise_for(const std::vector<Port>& ports, NodeRunner& runner) {
  constexpr int64_t kOpenSize = 32;
  std::mt19937 random;
  std::normal_distribution<float> normal;
  TensorMap frame;
  for (const Port& port : ports) {
    Shape shape;
    for (const Dimension& dim : port.shape.value_or(std::vector<Dimension>()))
      shape.push_back(dim.size >= 0 ? dim.size : (shape.empty() ? 1 : kOpenSize));
    const Tensor values = Tensor::allocate(ElementType::kF32, shape);
    const uint32_t levels = is_wide_integer(port.type) || port.type == ElementType::kBool ? 2 : 128;
    const bool is_float = element_name(port.type).find('F') != std::string::npos;
    for (float& value : values.values()) value = is_float ? normal(random) : static_cast<float>(random() % levels);
    frame[port.name] = runner.run({"Cast", {"in"}, {"out"}, {{"to", static_cast<int64_t>(port.type)}}}, {values})[0];
  }
  return frame;
}

std::vector<OutputCheck> check_file(const CheckedFile& file, const SourceModel& source, const Samples* samples,
                                    BuildConfig& config) {
  const Graph& graph = source.model.graph;
  const OnnxModel before = input_processing(source.model, config);
  NodeRunner runner(before);
  const OnnxModel after = output_processing(source.model, config);
  const auto processed = [&](const std::vector<Tensor>& outputs) {
    return Interpreter(after, runner).run(frame_of(after.graph.inputs, outputs));
  };
  std::vector<TensorMap> feeds;
  if (const Field folder = config.compiler("input_sample_dir"); !folder.string_or("").empty()) {
    feeds.push_back(read_sample_folder(config.locate(folder), before.graph.inputs));
  } else if (samples == nullptr) {
    feeds.push_back(noise_for(before.graph.inputs, runner));
  } else {
    for (const int64_t sample : samples->spread(kCheckedSamples))
      feeds.push_back(unprocessed(before, config, graph.inputs, samples->read(sample)));
  }
  // Without a simulation there is no measure for what integer kernels change, so the optimized file need only run.
  const std::array sessions{FileRunner(file, false), FileRunner(file, true)};
  // They are for those two sessions and the simulation.
  std::vector<std::array<Agreement, 3>> totals(graph.outputs.size());
  for (int64_t seed = 0; seed < std::ssize(feeds); ++seed) {
    const TensorMap inputs = frame_of(graph.inputs, Interpreter(before, runner).run(feeds[seed]));
    const std::vector<Tensor> raw = source.interpreter.run(inputs, {}, seed);
    const std::vector<Tensor> wanted = processed(raw);
    const std::array got{
        sessions[0].run(feeds[seed], seed), sessions[1].run(feeds[seed], seed),
        on_grids(processed(file.simulate ? file.simulate(inputs, seed) : raw), graph.outputs, file.grids)};
    for (size_t i = 0; i < totals.size(); ++i) {
      for (size_t run = 0; run < got.size(); ++run) totals[i].at(run) += Agreement(wanted[i], got.at(run)[i]);
    }
  }
  const std::vector<Field> spared = items_of(config.compiler("check_tensor_black_list"));
  std::vector<OutputCheck> checks;
  for (size_t run = 0; run < (file.simulate ? 2 : 1); ++run) {
    for (size_t i = 0; i < totals.size(); ++i) {
      const std::string& name = graph.outputs[i].name;
      const auto matches = [&](const Field& pattern) { return Regex(pattern.string(), pattern.file()).matches(name); };
      if (!totals[i].at(run).has_values || std::ranges::any_of(spared, matches)) continue;
      checks.push_back(judge({name, run == 1}, totals[i].at(run), totals[i][2], config));
    }
  }
  return checks;
}

}  // namespace tare
