#include "pipeline/distill/backward_loop.h"

#include <algorithm>

#include "base/threads.h"
#include "kernels/attention_backward.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {

Inventory final_parts(const Model& model) {
  Inventory parts;
  model.final_norm.declare({model.prefix, model.width}, model.width, parts);
  return parts;
}

BackwardLoop::BackwardLoop(const Model& model, int64_t tokens, DType compute, StoreLimits& limits)
    : model_(model),
      compute_(compute),
      steps_(steps_of(model)),
      slots_(steps_.size() + 1, Batch{std::vector<int32_t>(tokens)}),
      inputs_(slots_, model.stream_width(), limits) {}

void BackwardLoop::run(size_t step, Pass& pass, const Batch& batch, Matrix rows) const {
  if (step == steps_.size()) {
    model_.finish(pass, rows.with_cols({0, model_.width}), rows.with_cols({0, model_.embedding_width}));
  } else {
    steps_[step].branch->forward(steps_[step].scope, pass, batch, rows);
    pass.require_finite(rows.with_cols({0, model_.width}), steps_[step].scope.prefix);
  }
  pass.weights().release();
}

ConstMatrix BackwardLoop::forward(const WeightSource& source, const Batch& batch) {
  // Compact weights are released after each expert.
  Weights weights(source, compute_, model_.has_experts());
  Pass pass(weights);
  const Matrix rows = rows_.device_matrix(batch.size(), model_.stream_width());
  model_.embed(pass, batch, rows);
  for (size_t step = 0; step < slots_.size(); ++step) {
    inputs_.write(step, spilled_, [&](Matrix slot) { copy_into(rows, slot.with_rows({0, rows.rows})); });
    run(step, pass, batch, rows);
  }
  return rows.with_cols({0, model_.embedding_width});
}

void BackwardLoop::backward(const WeightSource& source, const Batch& batch, const std::function<void(Matrix)>& seed,
                            const Hooks& hooks) {
  const Matrix gradient = gradient_.device_matrix(batch.size(), model_.stream_width());
  set_to_zero(gradient);
  seed(gradient.with_cols({0, model_.embedding_width}));
  Weights weights(source, compute_, model_.has_experts());
  Pass pass(weights);
  for (size_t step = slots_.size(); step-- > 0;) {
    Gradients sums = step < steps_.size() ? hooks.wanted(steps_[step].parts) : hooks.wanted(final_parts(model_));
    tape_.differentiate(
        pass, inputs_.read(step, spilled_).with_rows({0, batch.size()}),
        [&](Matrix rows) { run(step, pass, batch, rows); }, gradient, sums);
    hooks.take(sums);
  }
}

int64_t BackwardLoop::store_memory(const Model& model, int64_t tokens) {
  return (std::ssize(steps_of(model)) + 1) * tokens * model.stream_width() * dtype_bytes(DType::kF32);
}

// A matrix takes twice its values, and an operation that overwrites one keeps a copy.
int64_t BackwardLoop::tape_memory(const Model& model, int64_t tokens) {
  int64_t most = 0;
  for (const Step& step : steps_of(model)) {
    int64_t values = (12 + (model.side_width > 0 ? 4 : 0)) * model.stream_width();
    for (const Site& site : step.parts.sites) {
      if (site.role != Role::kExpert)
        values += ((site.role == Role::kMlp ? 1 : 3) * site.linears[0].cols) + (3 * outputs_of(site));
    }
    if (const Experts* experts = step.experts)
      values += experts->routing.chosen * ((4 * experts->expert_width(model.width)) + (7 * experts->expert.width));
    most = std::max(most, values);
  }
  return most * tokens * dtype_bytes(DType::kF32);
}

int64_t BackwardLoop::working_memory(const Model& model, int64_t tokens) {
  int64_t products = 0;
  int64_t attention = 0;
  for (const Step& step : steps_of(model)) {
    for (const Site& site : step.parts.sites) {
      for (const MatrixSpec& linear : site.linears)
        products = std::max(products, LinearBackward::memory(linear, tokens));
    }
    for (const HeadCounts& heads : step.parts.head_counts) {
      const int64_t sharing = heads.queries / heads.keys;
      attention = std::max(attention, attend_backward_memory(tokens, sharing, model.width / heads.queries));
    }
  }
  // The tape has gaps until it has seen its largest branch. Six more matrices are as wide as the stream.
  return (tape_memory(model, tokens) * 5 / 4) + products + (attention * thread_count()) +
         (6 * tokens * model.stream_width() * dtype_bytes(DType::kF32));
}

}  // namespace tare
