#include "pipeline/quantize/calibration_stream.h"

#include <array>

#include "base/threads.h"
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

// Accumulates one site's Hessian from its inputs in the quantized model, and its target from the source model.
class CalibrationStream::HessianBuilder {
 public:
  HessianBuilder(CalibrationStream& stream, const Site& site, int64_t expert)
      : site_(site),
        expert_(expert),
        treatment_(*stream.plan_.treatment_of(site)),
        scales_(stream.rounded_->read_scales(site.linears[0])),
        repairs_stream_(treatment_.method.has(kResidualRepair) && stream.step_->ends_with(site)),
        output_scale_(stream.step_->branch->output_scale),
        source_(*stream.floats_, stream.compute_),
        quantized_(*stream.rounded_, stream.compute_),
        hessian_(wanted(), outputs_of(site), site.linears[0].cols, stream.compute_) {}

  // A batch's rows in one of the two models, and the function that takes them to the site.
  struct ModelRows {
    ConstMatrix rows;
    Run run;
  };

  // What one batch of a wave works with.
  struct Worker {
    Worker(Weights& floats, Weights& rounded, const Site& site) : source(floats, site), quantized(rounded, site) {}

    Probe source;
    Probe quantized;
    std::array<Buffer, 4> stored;  // The caller's rows may lie in these.
    std::array<Buffer, 3> memory;
    HessianAccumulator::Operands operands;
  };

  // Calls prepare(job, worker) for each batch of a wave, and then adds them all. Each call must end with take().
  void add_wave(int64_t count, const std::function<void(int64_t, Worker&)>& prepare) {
    while (std::ssize(workers_) < count) workers_.emplace_back(source_, quantized_, site_);
    std::vector<GramRows> batches(count);
    parallel_jobs(count, [&](int64_t job) {
      prepare(job, workers_[job]);
      batches[job] = workers_[job].operands.rows;
    });
    hessian_.add(batches);
  }

  // The residual stream before the branch in the quantized model, and after it in the source.
  struct Streams {
    ConstMatrix before;
    ConstMatrix wanted;
  };

  // `inputs` are the site's in the quantized model, and are overwritten. `weights` may be empty.
  void take(Worker& worker, Matrix inputs, const ModelRows& source, const Streams& streams,
            std::span<const float> weights) {
    pre_scale(inputs);
    if (const std::optional<Format>& format = treatment_.scheme->inputs) {
      const auto scale = static_cast<float>(scales_.input);
      round_values(inputs, {*format, scale}, scale, inputs);
    }
    Matrix target;
    if (repairs_stream_) {
      target = missing_from(streams.before, streams.wanted, worker.memory[0]);
    } else if (wanted() == Wanted::kOutputs) {
      target = outputs_for(worker.source.inputs(source.rows, source.run), worker.memory);
    } else if (wanted() == Wanted::kInputs) {
      target = worker.source.inputs(source.rows, source.run);
      pre_scale(target);
      subtract_from(target, inputs);
    }
    scale_rows(inputs, weights);
    scale_rows(target, weights);
    hessian_.prepare(inputs, target, worker.operands);
  }

  HessianAccumulator finish() && { return std::move(hessian_); }

 private:
  // The target is the source's outputs or its inputs, whichever are narrower.
  Wanted wanted() const {
    if (repairs_stream_) return Wanted::kOutputs;
    if (!treatment_.method.has(kRepair)) return Wanted::kNothing;
    return outputs_of(site_) < site_.linears[0].cols ? Wanted::kOutputs : Wanted::kInputs;
  }

  void pre_scale(Matrix inputs) const {
    if (!scales_.pre_quant_scale.empty()) scale_columns(inputs, scales_.pre_quant_scale, inputs);
  }

  Matrix missing_from(ConstMatrix stream, ConstMatrix wanted_stream, Buffer& memory) {
    const Matrix missing = memory.device_matrix(stream.rows, stream.cols);
    copy_into(stream, missing);
    subtract_from(missing, wanted_stream);
    scale_and_shift(missing, static_cast<float>(1 / output_scale_), {});
    if (site_.bias) scale_and_shift(missing, 1, source_.values(site_.linears[0].name("bias")));
    scale_and_shift(missing, -1, {});
    return missing;
  }

  Matrix outputs_for(ConstMatrix inputs, std::array<Buffer, 3>& memory) {
    const Matrix outputs = memory[0].device_matrix(inputs.rows, outputs_of(site_));
    int64_t first = 0;
    for (const MatrixSpec& matrix : site_.linears) {
      const Range rows{matrix.stacked > 0 ? expert_ * matrix.expert_rows() : 0, matrix.expert_rows()};
      const Linear& linear = source_.linear(matrix, rows, source_.compute());
      linear.multiply(linear.prepare(inputs, memory[1], memory[2]), {}, outputs.with_cols({first, rows.count}));
      first += rows.count;
    }
    return outputs;
  }

  const Site& site_;
  int64_t expert_;
  const Treatment& treatment_;
  LinearScales scales_;
  bool repairs_stream_;
  double output_scale_;
  Weights source_;
  Weights quantized_;
  HessianAccumulator hessian_;
  std::deque<Worker> workers_;
};

CalibrationStream::CalibrationStream(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& reference,
                                     DType compute, StoreLimits& limits, std::function<void()> beat)
    : QuantizedStream(plan, compute),
      checkpoint_(checkpoint),
      reference_(reference),
      loop_(checkpoint, reference.batches(), compute, limits),
      source_before_(reference.batches(), checkpoint.model.stream_width(), limits),
      last_inputs_(reference.batches(), widest_ending(checkpoint.model), limits),
      beat_(std::move(beat)),
      heartbeat_([this](const ProgressUpdate& /*update*/) { beat_(); }, "", 0) {}

void CalibrationStream::embed() {
  Weights weights(*checkpoint_.weights, compute_);
  Pass pass(weights);
  loop_.embed(pass);
}

void CalibrationStream::start(const Step& step) {
  QuantizedStream::start(step);
  last_site_ = nullptr;
  source_before_.copy_from(reference_.store(), 0, 0, reference_.batches().size());
}

HessianAccumulator CalibrationStream::hessian_of(const Site& site) {
  HessianBuilder builder(*this, site, 0);
  // The shortcut in advance_common() would leave out what the branch writes to the side channels.
  if (step_->ends_with(site) && checkpoint_.model.side_width == 0) last_site_ = &site;
  const auto prepare = [&](size_t index, HessianBuilder::Worker& worker) {
    const Run run = [&](Pass& pass, Matrix rows) {
      step_->branch->forward(step_->scope, pass, reference_.batches()[index], rows);
    };
    std::array<Buffer, 4>& spilled = worker.stored;
    const ConstMatrix after = reference_.stream(index, spilled[0]);
    const std::vector<float> weights = weighs_tokens(plan_, site) ? inverse_rms(after) : std::vector<float>();
    const ConstMatrix before = loop_.store().read(index, spilled[1]);
    const Matrix inputs = worker.quantized.inputs(before, run);
    if (last_site_ == &site)
      last_inputs_.write(index, spilled[2], [&](Matrix rows) { copy_into(inputs, rows.with_cols({0, inputs.cols})); });
    builder.take(worker, inputs, {source_before_.read(index, spilled[3]), run},
                 {before.with_cols({0, after.cols}), after}, weights);
  };
  for (const Range wave : loop_.waves(*step_, WaveWork::kSolving)) {
    builder.add_wave(wave.count, [&](int64_t job, auto& worker) { prepare(wave.first + job, worker); });
    beat_();
  }
  return std::move(builder).finish();
}

// The target is what the source's expert makes of the same tokens, even of one that the source routes elsewhere.
HessianAccumulator CalibrationStream::hessian_of(const Site& site, int64_t expert) {
  HessianBuilder builder(*this, site, expert);
  const ExpertsPass& routed = loop_.experts();
  const ActivationStore* after = weighs_tokens(plan_, site) ? &reference_.store() : nullptr;
  for (const ExpertsPass::Tokens& tokens : routed.batches_of(expert)) {
    builder.add_wave(1, [&](int64_t /*job*/, HessianBuilder::Worker& worker) {
      const Matrix inputs =
          worker.stored[0].device_matrix(tokens.size(), step_->experts->expert_width(step_->scope.width));
      const Matrix source_before = worker.stored[1].device_matrix(tokens.size(), step_->scope.width);
      loop_.expert_inputs().gather(tokens.indices, inputs);
      source_before_.gather(tokens.indices, source_before);
      const std::vector<float> weights = expert_token_weights(*step_, tokens, after);
      const Run run = [&](Pass& pass, Matrix rows) { routed.apply_expert(pass, tokens, rows); };
      const Run norm_and_run = [&](Pass& pass, Matrix rows) {
        step_->norm_and_apply_expert(pass, routed, tokens, rows);
      };
      builder.take(worker, worker.quantized.inputs(inputs, run), {source_before, norm_and_run}, {}, weights);
    });
    beat_();
  }
  return std::move(builder).finish();
}

HessianAccumulator CalibrationStream::hessian_of_head(const Site& head) {
  const bool repairs = plan_.takes(head, kRepair);
  HessianAccumulator hessian(repairs ? Wanted::kInputs : Wanted::kNothing, outputs_of(head), head.linears[0].cols,
                             compute_);
  loop_.finish();
  std::array<Buffer, 3> memory;
  for (size_t batch = 0; batch < reference_.batches().size(); ++batch) {
    const ConstMatrix inputs = loop_.final_states(batch, memory[0]);
    const Matrix missing = repairs ? memory[1].matrix_like(inputs) : Matrix();
    if (repairs) {
      copy_into(reference_.final_states(batch, memory[2]), missing);
      subtract_from(missing, inputs);
    }
    hessian.add(inputs, missing);
    beat_();
  }
  return hessian;
}

void CalibrationStream::advance_common(Pass& pass) {
  if (last_site_ == nullptr) return QuantizedStream::advance_common(pass);
  loop_.for_each_batch(*step_, pass, [&](size_t index, Pass& own) {
    Pass::Scratch scratch(own);
    loop_.store().update(index, scratch.buffer(), [&](Matrix rows) {
      const ConstMatrix inputs = last_inputs_.read(index, scratch.buffer()).with_cols({0, last_site_->linears[0].cols});
      const Matrix outputs = scratch.matrix(rows.rows, step_->scope.width);
      own.project(*last_site_, inputs, {outputs});
      own.require_finite(outputs, step_->scope.prefix);
      add_scaled(outputs, static_cast<float>(step_->branch->output_scale), rows.with_cols({0, outputs.cols}));
    });
  });
}

}  // namespace tare
