#include "pipeline/distill/distillation.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/stopwatch.h"
#include "eval/kl_gradient.h"
#include "pipeline/distill/backward_loop.h"
#include "pipeline/distill/trained_weights.h"
#include "pipeline/estimate/forecast.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/output/output_kl.h"
#include "pipeline/run/layer_loop.h"
#include "text/tokenizer.h"

namespace tare {
namespace {

constexpr int64_t kSourceSteps = 16;  // The source's weights are read once for so many steps.

// The rate rises over the first sixteenth of the steps, and falls to 0 along a cosine. A shorter run takes larger
// steps.
double rate_at(int64_t step, int64_t steps) {
  constexpr double kRate = 6e-4;
  constexpr double kUsualSteps = 512;
  const auto count = static_cast<double>(steps);
  const double done = static_cast<double>(step) / count;
  return kRate * std::min(std::sqrt(kUsualSteps / count), 2.5) * std::min(16 * (done + (1 / count)), 1.0) *
         (1 + std::cos(std::numbers::pi * done)) / 2;
}

class Distiller {
 public:
  Distiller(const Checkpoint& source, DType compute, StoreLimits limits)
      : source_(source),
        compute_(compute),
        limits_(std::move(limits)),
        loop_(source.model, kStepTokens, compute, limits_) {}

  // Runs the source on the batches, and gives its final states to `use`.
  void with_source(std::span<const Batch> batches, const std::function<void(const FinalStates&)>& use,
                   Progress& progress) const {
    StoreLimits left = limits_;
    LayerLoop loop(source_, batches, compute_, left);
    loop.run({}, [&](const ProgressUpdate& /*update*/) { progress.advance(0); }, "");
    use(loop.finish_for_head());
  }

  double mean_kl(const WeightSource& weights, std::span<const Batch> batches, const FinalStates& wanted) {
    double sum = 0;
    for (size_t index = 0; index < batches.size(); ++index)
      sum += summed_kl(final_states(weights, batches[index]), wanted, index);
    return sum / static_cast<double>(workload_of(batches).tokens);
  }

  void take_step(TrainedWeights& weights, const Batch& batch, const FinalStates& wanted, size_t index, double rate,
                 Progress& progress) {
    const FinalStates states = final_states(weights, batch);
    const auto descend = [&](const Gradients& gradients) {
      weights.descend(gradients, rate);
      progress.advance(0);
    };
    loop_.backward(weights, batch, [&](Matrix gradient) { summed_kl(states, wanted, index, gradient); },
                   {[&](const Inventory& parts) { return weights.zeros_for(parts); }, descend});
    weights.end_step();
  }

 private:
  // A head of floats is read from the source, since some layouts store it as F16, which is multiplied more slowly.
  FinalStates final_states(const WeightSource& weights, const Batch& batch) {
    const Model& model = source_.model;
    return {weights.is_quantized(model.head()) ? weights : *source_.weights, model.head(), model.logit_cap, compute_,
            [states = loop_.forward(weights, batch)](size_t /*batch*/, Buffer& /*scratch*/) { return states; }};
  }

  const Checkpoint& source_;
  DType compute_;
  StoreLimits limits_;
  BackwardLoop loop_;
};

void train(Distiller& distiller, TrainedWeights& weights, std::span<const Batch> steps, const Path& saved,
           Progress& progress) {
  SaveSchedule saves;
  // The source always runs on the same groups of steps, so a resumed run gives the same bytes.
  for (const Range group : cut(std::ssize(steps), kSourceSteps)) {
    if (group.end() <= weights.steps()) continue;
    const auto take_steps = [&](const FinalStates& wanted) {
      for (int64_t step = weights.steps(); step < group.end(); ++step) {
        distiller.take_step(weights, steps[step], wanted, step - group.first, rate_at(step, std::ssize(steps)),
                            progress);
        if (saves.is_due(weights.bytes())) saves.record(weights.bytes(), seconds_of([&] { weights.save(saved); }));
        progress.advance(1);
      }
    };
    distiller.with_source(steps.subspan(group.first, group.count), take_steps, progress);
  }
}

}  // namespace

void require_distillable(const PlannedOutput& planned) {
  if (!planned.plan.distills()) return;
  const Checkpoint& source = *planned.source;
  const auto refuse = [&](const std::string& place, const std::string& cause) {
    throw Error({.file = source.folder,
                 .place = place,
                 .cause = "it cannot be distilled, since " + cause,
                 .remedy = "choose --method best"});
  };
  for (const Step& step : steps_of(source.model)) {
    const Block& block = step.branch->block;
    if (!block.is_taped())
      refuse(block.scope_in(step.scope).prefix, "tare has no backward pass for recurrent layers or sparse attention");
  }
  if (!OwnText::can_be_written_by(source.model))
    refuse("", "it needs an LM head and a context of a few dozen tokens to write text to train on");
  if (source.weights->has_data() && !Tokenizer::exists_in(source.folder))
    refuse("", "it needs a tokenizer to write text to train on");
}

DistillationRecord distill(const PlannedOutput& planned, const TrainingText& text, const Resources& resources,
                           const Staging& staging, OutputWriter& writer, const ProgressSink& sink) {
  const Checkpoint& source = *planned.source;
  const Checkpoint solved = open_checkpoint(writer.complete_draft());
  TrainedWeights weights(planned, *solved.weights, staging.scratch());
  const Path saved = staging.scratch() / "distillation";
  weights.restore(saved);
  DistillationRecord record{workload_of(text.steps).tokens, std::ssize(text.steps), weights.steps()};

  const int64_t working = DistillationCost(planned, resources.compute).working_memory;
  Distiller distiller(source, resources.compute, resources.store_limits(working, source.inventory, staging.scratch()));
  Progress progress(sink, "distilling", static_cast<double>(record.steps), static_cast<double>(record.resumed_steps));
  train(distiller, weights, text.steps, saved, progress);
  const auto compare = [&](const FinalStates& wanted) {
    record.kl_before = distiller.mean_kl(*solved.weights, text.held_back, wanted);
    record.kl_after = distiller.mean_kl(weights, text.held_back, wanted);
  };
  distiller.with_source(text.held_back, compare, progress);
  writer.revise_draft([&](const ResultSink& write) {
    if (record.is_kept()) weights.write(write);
  });
  progress.finish();
  return record;
}

DistillationCost::DistillationCost(const PlannedOutput& planned, DType compute) {
  if (!planned.plan.distills()) return;
  // A step runs the source, the model twice, and two products back. The weights are read for three of those.
  constexpr double kPasses = 5;
  constexpr double kReadings = 3 * 100.0 / kStepTokens;
  const Checkpoint& source = *planned.source;
  const Model& model = source.model;
  const MatrixSpec head = model.head();
  products_per_token =
      ((4 * head_slowness(source, compute)) + 1 + kReadings) * static_cast<double>(head.rows * head.cols);
  int64_t all_values = 0;
  int64_t most_values = 0;
  for (const Step& step : steps_of(model)) {
    products_per_token +=
        (kPasses * static_cast<double>(step.per_token())) + (kReadings * static_cast<double>(step.stored));
    int64_t values = 0;
    for (const auto& [name, count] : trained_counts(planned, step.parts)) values += count;
    all_values += values;
    most_values = std::max(most_values, values);
  }
  source_tokens = kSourceSteps * kStepTokens;
  const Workload source_text{source_tokens, kStepTokens};
  // A branch's gradients and a tensor's state are in memory, and the disk has the state and two saves of it.
  working_memory = output_kl_memory(planned, source_text, compute) + BackwardLoop::working_memory(model, kStepTokens) +
                   summed_kl_memory(head, kStepTokens) + (most_values * TrainedWeights::kBytesPerValue);
  activations = BackwardLoop::store_memory(model, kStepTokens) + activation_bytes(model, Plan(), source_text.tokens);
  disk = planned.total_bytes() + (3 * all_values * TrainedWeights::kBytesPerValue);
}

}  // namespace tare
