#include "pipeline/output/layer_errors.h"

#include <algorithm>
#include <numeric>

#include "kernels/columns.h"

namespace tare {
namespace {

// Each use has weights of its own, so that only one model's are in memory at a time.
void with_pass(const Checkpoint& checkpoint, DType compute, const std::function<void(Pass&)>& work) {
  Weights weights(*checkpoint.weights, compute);
  Pass pass(weights);
  work(pass);
}

double products_of(std::span<const Step> steps, const LayerLoop& loop) {
  double per_token = 0;
  for (const Step& step : steps) per_token += static_cast<double>(step.per_token());
  return per_token * static_cast<double>(workload_of(loop.batches()).tokens);
}

double relative_error(const LayerLoop& output, const LayerLoop& source) {
  Buffer own;
  Buffer other;
  double sum = 0;
  for (size_t batch = 0; batch < output.batches().size(); ++batch) {
    for (const RowProducts& token : row_products(output.stream(batch, own), source.stream(batch, other))) {
      if (token.second > 0) sum += (token.first - (2 * token.mixed) + token.second) / token.second;
    }
  }
  return sum / static_cast<double>(workload_of(output.batches()).tokens);
}

}  // namespace

std::vector<double> run_side_by_side(const RunningModel& output, const RunningModel& source, DType compute,
                                     const ProgressSink& sink) {
  // The two may store their experts differently, so each has its own steps.
  const std::vector<Step> steps = steps_of(output.checkpoint.model);
  const std::vector<Step> source_steps = steps_of(source.checkpoint.model);
  Progress progress(sink, "running the output and its source", 2 * products_of(steps, output.loop));
  for (const RunningModel* model : {&output, &source})
    with_pass(model->checkpoint, compute, [&](Pass& pass) { model->loop.embed(pass); });
  std::vector<double> errors;
  for (size_t index = 0; index < steps.size(); ++index) {
    with_pass(output.checkpoint, compute, [&](Pass& pass) { output.loop.advance(steps[index], pass, progress); });
    with_pass(source.checkpoint, compute,
              [&](Pass& pass) { source.loop.advance(source_steps.at(index), pass, progress); });
    if (steps[index].ends_layer) errors.push_back(relative_error(output.loop, source.loop));
  }
  progress.finish();
  return errors;
}

std::optional<ErrorShare> dominant_layer(std::span<const double> errors) {
  std::vector<double> added(errors.size());
  std::adjacent_difference(errors.begin(), errors.end(), added.begin());
  for (double& part : added) part = std::max(part, 0.0);
  const double total = std::reduce(added.begin(), added.end());
  if (!(total > 0)) return std::nullopt;
  const auto most = std::ranges::max_element(added);
  if (*most / total <= std::max(0.25, 3 / static_cast<double>(added.size()))) return std::nullopt;
  return ErrorShare{most - added.begin(), *most / total};
}

void run_sparing(int64_t layer, const RunningModel& output, const Checkpoint& source, DType compute,
                 const ProgressSink& sink) {
  const std::vector<Step> steps = steps_of(output.checkpoint.model);
  const std::vector<Step> source_steps = steps_of(source.model);
  Progress progress(sink, "sparing one layer", products_of(steps, output.loop));
  with_pass(output.checkpoint, compute, [&](Pass& pass) { output.loop.embed(pass); });
  for (size_t index = 0; index < steps.size(); ++index) {
    const bool is_spared = steps[index].layer == layer;
    with_pass(is_spared ? source : output.checkpoint, compute,
              [&](Pass& pass) { output.loop.advance((is_spared ? source_steps : steps).at(index), pass, progress); });
  }
  progress.finish();
}

}  // namespace tare
