#include "pipeline/quantize/follower.h"

#include <array>

#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "kernels/rows.h"
#include "pipeline/quantize/token_weights.h"
#include "pipeline/run/probe.h"

namespace tare {
namespace {

using Wanted = HessianAccumulator::Wanted;
using Run = std::function<void(Pass&, Matrix)>;

}  // namespace

// Sums up one site's demand, from its inputs in both models.
class Follower::Gatherer {
 public:
  Gatherer(Follower& follower, const Site& site, int64_t expert)
      : site_(site),
        expert_(expert),
        treatment_(*follower.plan_.treatment_of(site)),
        scales_(follower.rounded().read_scales(site.linears[0])),
        repairs_stream_(treatment_.method.has(kResidualRepair) && follower.step_->ends_with(site)),
        source_(*follower.floats_, follower.compute_, site),
        quantized_(follower.rounded(), follower.compute_, site),
        demand_(wanted(), outputs_of(site), site.linears[0].cols, follower.compute_) {}

  // The same tokens in one of the models, and what takes them to the site.
  struct Side {
    ConstMatrix rows;
    Run run;
  };

  // In the quantized model. Valid until the next call.
  Matrix inputs_from(const Side& quantized) { return quantized_.inputs(quantized.rows, quantized.run); }

  // The stream before the branch in the quantized model, and after it in the source.
  struct Streams {
    ConstMatrix before;
    ConstMatrix wanted;
  };

  // It changes `inputs`. `weights` may be empty.
  void add(Matrix inputs, const Side& source, const Streams& streams, std::span<const float> weights) {
    pre_scale(inputs);
    if (const std::optional<Format>& format = treatment_.scheme->inputs) {
      const auto scale = static_cast<float>(scales_.input);
      round_values(inputs, {*format, scale}, scale, inputs);
    }
    Matrix target;
    if (repairs_stream_) {
      target = missing_from(streams.before, streams.wanted);
    } else if (wanted() == Wanted::kOutputs) {
      target = outputs_for(source_.inputs(source.rows, source.run));
    } else if (wanted() == Wanted::kInputs) {
      target = source_.inputs(source.rows, source.run);
      pre_scale(target);
      subtract_from(target, inputs);
    }
    weigh_rows(weights, inputs);
    weigh_rows(weights, target);
    demand_.add(inputs, target);
  }

  HessianAccumulator finish() && { return std::move(demand_); }

 private:
  // Whichever is narrower.
  Wanted wanted() const {
    if (repairs_stream_) return Wanted::kOutputs;
    if (!treatment_.method.has(kRepair)) return Wanted::kNothing;
    return outputs_of(site_) < site_.linears[0].cols ? Wanted::kOutputs : Wanted::kInputs;
  }

  void pre_scale(Matrix inputs) const {
    if (!scales_.before.empty()) scale_columns(inputs, scales_.before, inputs);
  }

  Matrix missing_from(ConstMatrix stream, ConstMatrix wanted_stream) {
    const Matrix missing = memory_[0].matrix(stream.rows, stream.cols);
    copy_into(stream, missing);
    subtract_from(missing, wanted_stream);
    if (site_.bias) scale_and_shift(missing, 1, source_.weights().values(site_.linears[0].name("bias")));
    scale_and_shift(missing, -1, {});
    return missing;
  }

  Matrix outputs_for(ConstMatrix inputs) {
    const Matrix outputs = memory_[0].matrix(inputs.rows, outputs_of(site_));
    int64_t first = 0;
    for (const MatrixSpec& matrix : site_.linears) {
      const Range rows{matrix.stacked > 0 ? expert_ * matrix.expert_rows() : 0, matrix.expert_rows()};
      const Linear& linear = source_.weights().linear(matrix, rows, source_.weights().compute());
      linear.multiply(linear.prepare(inputs, memory_[1], memory_[2]), {}, outputs.with_cols({first, rows.count}));
      first += rows.count;
    }
    return outputs;
  }

  const Site& site_;
  int64_t expert_;
  const Treatment& treatment_;
  LinearScales scales_;
  bool repairs_stream_;
  Probe source_;
  Probe quantized_;
  HessianAccumulator demand_;
  std::array<Buffer, 3> memory_;
};

Follower::Follower(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& leader, DType compute,
                   const StoreLimits& limits, std::function<void()> pulse)
    : checkpoint_(checkpoint),
      plan_(plan),
      leader_(leader),
      compute_(compute),
      loop_(checkpoint, leader.batches(), compute, limits),
      source_before_(leader.batches(), checkpoint.model.stream_width(),
                     {limits.memory - loop_.memory(), limits.spill_folder}),
      last_inputs_(leader.batches(), widest_ending(checkpoint.model),
                   {limits.memory - loop_.memory() - source_before_.memory(), limits.spill_folder}),
      unseen_([pulse = std::move(pulse)](const ProgressUpdate& /*update*/) { pulse(); }, "", 0) {}

void Follower::embed() {
  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights);
  loop_.embed(pass);
}

void Follower::start(const Step& step) {
  step_ = &step;
  last_site_ = nullptr;
  for (size_t batch = 0; batch < leader_.batches().size(); ++batch) {
    source_before_.write(batch, [&](Matrix rows) { copy_into(leader_.store().read(batch), rows); });
  }
}

void Follower::follow(const WeightSource& floats) {
  floats_ = &floats;
  rounded_ = std::make_unique<RoundedWeights>(plan_, floats);
}

HessianAccumulator Follower::demand_of(const Site& site) {
  Gatherer gatherer(*this, site, 0);
  // The shortcut would leave out what the branch writes to the notes.
  if (step_->ends_with(site) && checkpoint_.model.notes_width == 0) last_site_ = &site;
  for (size_t index = 0; index < leader_.batches().size(); ++index) {
    const Run run = [&](Pass& pass, Matrix rows) {
      step_->branch->forward(step_->scope, pass, leader_.batches()[index], rows);
    };
    const ConstMatrix after = leader_.stream(index);
    const std::vector<float> weights = weighs_tokens(plan_, site) ? inverse_sizes(after) : std::vector<float>();
    const ConstMatrix before = loop_.store().read(index);
    const Matrix inputs = gatherer.inputs_from({before, run});
    if (last_site_ == &site)
      last_inputs_.write(index, [&](Matrix rows) { copy_into(inputs, rows.with_cols({0, inputs.cols})); });
    gatherer.add(inputs, {source_before_.read(index), run}, {before.with_cols({0, after.cols}), after}, weights);
    unseen_.advance(0);
  }
  return std::move(gatherer).finish();
}

// The source is asked what this expert makes of the same tokens, even of one that it sends elsewhere.
HessianAccumulator Follower::demand_of(const Site& site, int64_t expert) {
  Gatherer gatherer(*this, site, expert);
  const Scope scope = step_->branch->block.scope_in(step_->scope);
  const ActivationStore* after = weighs_tokens(plan_, site) ? &leader_.store() : nullptr;
  std::array<Buffer, 2> memory;
  for (const Range part : cut(std::ssize(loop_.choices_of(expert)), kTokensAtOnce)) {
    const std::span<const Choice> choices = loop_.choices_of(expert).subspan(part.first, part.count);
    const auto token_of = [&](int64_t row) { return choices[row].token; };
    const Matrix inputs = memory[0].matrix(part.count, step_->experts->expert_width(scope.width));
    const Matrix source_before = memory[1].matrix(part.count, scope.width);
    loop_.gather_expert_inputs(choices, inputs);
    source_before_.gather(token_of, source_before);
    const std::vector<float> weights = expert_token_weights(*step_, choices, after);
    const Run run = [&](Pass& pass, Matrix rows) { step_->experts->run_expert(scope, pass, expert, choices, rows); };
    const Run norm_and_run = [&](Pass& pass, Matrix rows) { step_->norm_and_run_expert(pass, expert, choices, rows); };
    gatherer.add(gatherer.inputs_from({inputs, run}), {source_before, norm_and_run}, {}, weights);
    unseen_.advance(0);
  }
  return std::move(gatherer).finish();
}

void Follower::add_last_outputs(const Site& site, Pass& pass) {
  for (size_t index = 0; index < leader_.batches().size(); ++index) {
    loop_.store().update(index, [&](Matrix rows) {
      Pass::Scratch scratch(pass);
      const Matrix outputs = scratch.matrix(rows.rows, step_->scope.width);
      pass.project(site, last_inputs_.read(index).with_cols({0, site.linears[0].cols}), {outputs});
      pass.require_finite(outputs, step_->scope.prefix);
      add_into(outputs, rows.with_cols({0, outputs.cols}));
    });
  }
}

void Follower::advance() {
  Weights weights(rounded(), compute_);
  Pass pass(weights);
  if (step_->experts != nullptr) {
    loop_.route(*step_, pass, unseen_);
  } else if (last_site_ != nullptr) {
    add_last_outputs(*last_site_, pass);
  } else {
    loop_.advance(*step_, pass, unseen_);
  }
  rounded().drop_codes();
}

void Follower::advance(Range experts) {
  Weights weights(rounded(), compute_);
  Pass pass(weights);
  for (int64_t expert = experts.first; expert < experts.end(); ++expert)
    loop_.run_expert(*step_, expert, pass, unseen_);
  rounded().drop_codes();
}

}  // namespace tare
