#include "pipeline/follower.h"

#include <array>
#include <cmath>

#include "base/threads.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rows.h"

namespace tare {
namespace {

// Runs a branch only as far as one site.
class Probe final : Observer {
 public:
  Probe(const WeightSource& source, DType compute, const Step& step, const Site& site)
      : weights_(source, compute), pass_(weights_, this), step_(step), site_(site) {}

  Weights& weights() { return weights_; }

  Matrix inputs(const Batch& batch, ConstMatrix stream) {
    inputs_ = inputs_memory_.matrix(stream.rows, site_.linears[0].cols);
    seen_ = 0;
    const Matrix copy = stream_.matrix(stream.rows, stream.cols);
    copy_into(stream, copy);
    try {
      step_.branch->forward(step_.scope, pass_, batch, copy);
    } catch (const Reached&) {  // The rest of the branch is of no use here.
    }
    expect(seen_ == stream.rows);
    return inputs_;
  }

 private:
  struct Reached : std::exception {};

  void see_input(const Site& site, ConstMatrix rows) override {
    if (site.linears[0].module != site_.linears[0].module) return;
    copy_into(rows, inputs_.with_rows({seen_, rows.rows}));
    seen_ += rows.rows;
    if (seen_ == inputs_.rows) throw Reached();
  }
  void see_cache(const CacheSpec& /*cache*/, ConstMatrix /*keys*/, ConstMatrix /*values*/) override {}
  void see_routed(const std::string& /*experts_module*/, int64_t /*expert*/, int64_t /*tokens*/) override {}

  Weights weights_;
  Pass pass_;
  const Step& step_;
  const Site& site_;
  Buffer stream_;
  Buffer inputs_memory_;
  Matrix inputs_;
  int64_t seen_ = 0;
};

// The next norm divides each token by its size, and its error with it.
void weigh_tokens(ConstMatrix stream, std::initializer_list<Matrix> matrices) {
  parallel_rows(stream, [&](int64_t row) {
    const double squares = row_products(stream.row(row), stream.row(row), stream.cols).first;
    const auto weight = static_cast<float>(squares > 0 ? std::sqrt(static_cast<double>(stream.cols) / squares) : 0);
    for (const Matrix& matrix : matrices) {
      for (float& value : std::span(matrix.row(row), matrix.cols)) value *= weight;
    }
  });
}

}  // namespace

Follower::Follower(const Checkpoint& checkpoint, const Plan& plan, LayerLoop& leader, DType compute,
                   const StoreLimits& limits)
    : checkpoint_(checkpoint),
      leader_(leader),
      compute_(compute),
      rounded_(plan, *checkpoint.weights),
      loop_(checkpoint, leader.batches(), compute, limits),
      source_before_(leader.batches(), checkpoint.model.width, {limits.memory - loop_.memory(), limits.spill_folder}) {}

void Follower::start(const Step& step) {
  if (step_ == nullptr) {
    Weights weights(*checkpoint_.weights, compute_);
    Pass pass(weights);
    loop_.embed(pass);
  }
  step_ = &step;
  rounded_.start(step.parts);
  for (size_t batch = 0; batch < leader_.batches().size(); ++batch) {
    source_before_.write(batch, [&](Matrix rows) { copy_into(leader_.stream(batch), rows); });
  }
}

Demand Follower::demand_of(const Site& site) {
  const bool writes_stream =
      site.split == Split::kInputs && !step_->branch->output_norm && site.linears[0].rows == step_->scope.width;
  int64_t outputs = 0;
  for (const MatrixSpec& linear : site.linears) outputs += linear.rows;
  Demand demand(outputs, site.linears[0].cols);
  Probe source(*checkpoint_.weights, compute_, *step_, site);
  Probe quantized(rounded_, compute_, *step_, site);
  std::array<Buffer, 3> memory;
  for (size_t index = 0; index < leader_.batches().size(); ++index) {
    const Batch& batch = leader_.batches()[index];
    const ConstMatrix source_stream = source_before_.read(index);
    const ConstMatrix stream = loop_.stream(index);
    const Matrix inputs = quantized.inputs(batch, stream);
    const Matrix difference = source.inputs(batch, source_stream);
    subtract_from(difference, inputs);
    const Matrix lacking = memory[0].matrix(batch.size(), outputs);
    int64_t first = 0;
    for (const MatrixSpec& matrix : site.linears) {
      const Linear& linear = source.weights().linear(matrix, {0, matrix.rows}, compute_);
      linear.multiply(linear.prepare(difference, memory[1], memory[2]), {}, lacking.with_cols({first, matrix.rows}));
      first += matrix.rows;
    }
    if (writes_stream) {
      add_into(source_stream, lacking);
      subtract_from(lacking, stream);
      weigh_tokens(leader_.stream(index), {inputs, lacking});
    }
    demand.add(inputs, lacking);
  }
  return demand;
}

void Follower::advance() {
  Weights weights(rounded_, compute_);
  Pass pass(weights);
  Progress unseen(nullptr, "", 0);
  loop_.advance(*step_, pass, unseen);
}

}  // namespace tare
