// For the oracle tests: tare_gradients SOURCE MODEL COMPUTE LENGTH ID... cuts the ids into sequences of that length,
// and prints as JSON the summed KL(source || model), and its gradients by the logarithms of all gains and block scales.
#include <fmt/format.h>

#include <span>
#include <string>

#include "eval/kl_gradient.h"
#include "pipeline/distill/backward_loop.h"
#include "pipeline/options/resources.h"
#include "pipeline/run/layer_loop.h"

namespace tare {
namespace {

Gradients zeros_for(const WeightSource& weights, const Inventory& parts) {
  Gradients zeros;
  for (const Parameter& parameter : parts.parameters) {
    if (parameter.gain_offset) zeros[parameter.name].resize(element_count(parameter.shape));
  }
  for (const Site& site : parts.sites) {
    for (const MatrixSpec& linear : site.linears) {
      if (const Scheme* scheme = weights.scheme_of(linear))
        zeros[linear.weight_name()].resize(first_scale_of(linear, scheme->weights, linear.rows));
    }
  }
  return zeros;
}

void print_gradients(std::span<char*> arguments) {
  const Checkpoint source = open_checkpoint(arguments[1]);
  const Checkpoint checkpoint = open_checkpoint(arguments[2]);
  const Resources resources({.compute = arguments[3]}, Resources::Work::kInference);
  std::vector<std::vector<int32_t>> windows;
  for (const char* token : arguments.subspan(5)) {
    if (windows.empty() || std::ssize(windows.back()) == std::stoi(arguments[4])) windows.emplace_back();
    windows.back().push_back(std::stoi(token));
  }
  const std::vector<Batch> batches = make_batches(windows, INT32_MAX);
  const Batch& batch = batches[0];
  StoreLimits limits{.memory = INT64_MAX / 2};
  LayerLoop source_loop(source, batches, resources.compute, limits);
  source_loop.run({}, nullptr, "");
  const FinalStates wanted = source_loop.finish_for_head();

  const Model& model = checkpoint.model;
  const WeightSource& weights = *checkpoint.weights;
  BackwardLoop loop(model, batch.size(), resources.compute, limits);
  const FinalStates states{
      weights, model.head(), model.logit_cap, resources.compute,
      [rows = loop.forward(weights, batch)](size_t /*batch*/, Buffer& /*scratch*/) { return rows; }};
  double kl = 0;
  Gradients all;
  loop.backward(weights, batch, [&](Matrix gradient) { kl = summed_kl(states, wanted, 0, gradient); },
                {[&](const Inventory& parts) { return zeros_for(weights, parts); },
                 [&](const Gradients& found) { all.insert(found.begin(), found.end()); }});
  fmt::println("{}", dump_json(JsonObject{{"kl", kl},
                                          {"gradients", JsonObject(all.begin(), all.end())},
                                          {"tape_bytes", loop.tape_bytes()},
                                          {"tape_bound", BackwardLoop::tape_memory(model, batch.size())}}));
}

}  // namespace
}  // namespace tare

int main(int count, char** arguments) try {
  if (count < 6) throw std::invalid_argument("usage: tare_gradients SOURCE MODEL COMPUTE LENGTH ID...");
  tare::print_gradients({arguments, static_cast<size_t>(count)});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
