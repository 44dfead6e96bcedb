#include "pipeline/layer_loop.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "kernels/convert.h"

namespace tare {
namespace {

struct Step {
  Scope scope;
  const Branch* branch;
  Inventory parts;
  int64_t weights = 0;
};

std::vector<Step> steps_of(const Model& model) {
  std::vector<Step> steps;
  for (size_t index = 0; index < model.layers.size(); ++index) {
    for (const Branch& branch : model.layers[index]) {
      Step& step = steps.emplace_back(model.layer_scope(index), &branch);
      branch.declare(step.scope, step.parts);
      for (const Parameter& parameter : step.parts.parameters) step.weights += element_count(parameter.shape);
    }
  }
  return steps;
}

int64_t store_width(const Model& model) { return std::max(model.width, model.embedding_width); }

// An upper bound, in F32 values, for what a branch keeps beside its weights.
int64_t scratch_values(const Step& step, int64_t longest_batch) {
  int64_t values = 4 * longest_batch * step.scope.width;
  for (const Site& site : step.parts.sites) {
    const int64_t tokens = site.role == Role::kAttention ? longest_batch : std::min(longest_batch, kTokensAtOnce);
    values += 2 * tokens * site.linears[0].cols;
    for (const MatrixSpec& linear : site.linears)
      values += (site.role == Role::kAttention ? 2 : 1) * tokens * linear.rows;
  }
  return values;
}

void require_finite(ConstMatrix stream, const Checkpoint& checkpoint, const std::string& place) {
  if (std::isfinite(amax(stream))) return;
  throw Error({.file = checkpoint.folder,
               .place = place,
               .cause = "its outputs are NaN or infinite on this text",
               .remedy = "check the weights here and the values in config.json"});
}

}  // namespace

LayerLoop::LayerLoop(const Checkpoint& checkpoint, std::span<const Batch> batches, DType compute,
                     const StoreLimits& limits)
    : checkpoint_(checkpoint), compute_(compute), store_(batches, store_width(checkpoint.model), limits) {}

int64_t LayerLoop::working_memory(const Model& model, std::span<const Batch> batches, DType compute) {
  constexpr int64_t kFloat = sizeof(float);
  int64_t longest_batch = 0;
  for (const Batch& batch : batches) longest_batch = std::max(longest_batch, batch.size());
  int64_t weights = 0;
  int64_t scratch = 0;
  int64_t band = 0;
  for (const Step& step : steps_of(model)) {
    if (!batches.empty()) weights = std::max(weights, step.weights);
    scratch = std::max(scratch, scratch_values(step, longest_batch));
    for (const Site& site : step.parts.sites) {
      for (const MatrixSpec& linear : site.linears) band = std::max(band, linear.bands()[0].count * linear.cols);
    }
  }
  // A band is read, converted or turned, and encoded. Scratch buffers serve branches of two shapes in turn.
  return (weights * dtype_bytes(compute)) + ((scratch + (scratch / 2)) * kFloat) + (3 * band * kFloat);
}

void LayerLoop::run(Observer* observer, const std::function<void(const Inventory&)>& after_branch,
                    const ProgressSink& sink, const std::string& task) {
  const Model& model = checkpoint_.model;
  const std::span<const Batch> batches = store_.batches();
  const Range stream{0, model.width};
  const std::vector<Step> steps = steps_of(model);
  double weights_in_all = 0;
  for (const Step& step : steps) weights_in_all += static_cast<double>(step.weights);
  // Loading and rounding a weight take about as long as this many tokens take through it.
  constexpr int64_t kFixedCost = 512;
  Progress progress(sink, task, weights_in_all * static_cast<double>(count_tokens(batches) + kFixedCost));

  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights, observer);
  for (size_t index = 0; index < batches.size(); ++index) {
    store_.write(index, [&](Matrix rows) { model.embed(pass, batches[index], rows.with_cols(stream)); });
  }
  for (const Step& step : steps) {
    for (size_t index = 0; index < batches.size(); ++index) {
      store_.update(index, [&](Matrix rows) {
        step.branch->forward(step.scope, pass, batches[index], rows.with_cols(stream));
        require_finite(rows.with_cols(stream), checkpoint_, step.scope.prefix);
      });
      progress.advance(static_cast<double>(step.weights) * static_cast<double>(batches[index].size()));
    }
    weights.release();
    if (after_branch) after_branch(step.parts);
    progress.advance(static_cast<double>(step.weights * kFixedCost));
  }
  progress.finish();
}

void LayerLoop::finish() {
  const Model& model = checkpoint_.model;
  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights);
  for (size_t index = 0; index < store_.batches().size(); ++index) {
    store_.update(index, [&](Matrix rows) {
      const Matrix states = rows.with_cols({0, model.embedding_width});
      model.finish(pass, rows.with_cols({0, model.width}), states);
      require_finite(states, checkpoint_, "the final norm");
    });
  }
}

ConstMatrix LayerLoop::final_states(size_t batch) {
  return store_.read(batch).with_cols({0, checkpoint_.model.embedding_width});
}

}  // namespace tare
