// GPTQ's main loop; see kernels/solve_rows.h. A thread takes one row and one candidate scale through a run of columns.
// Matrices here are transposed, with a row for each position, so that neighbouring threads read neighbouring values.
#include <algorithm>

#include "cuda/scales.h"

namespace tare::cuda {
namespace {

// A thread finds one column of an inverse by forward substitution.
void invert_runs(ConstMatrix cholesky, std::span<const ColumnRun> runs, Matrix inverses) {
  const Temporary<ColumnRun> held(runs);
  for_each(std::ssize(runs), inverses.cols,
           [lower = view(cholesky), held = held.view(), out = view(inverses)] __device__(int64_t run, int64_t col) {
             const int64_t first = held[run].positions.first;
             const int64_t count = held[run].positions.count;
             for (int64_t row = 0; row < count && col < count; ++row) {
               float sum = row == col ? 1 : 0;
               for (int64_t k = col; k < row; ++k) sum = fmaf(-lower(first + row, first + k), out(first + k, col), sum);
               out(first + row, col) = sum / lower(first + row, first + row);
             }
           });
}

// What one candidate scale makes of one row's run.
struct Trial {
  Mapping mapping;
  float loss;
};

// Rounds a run from its last column to its first, and lets the columns that remain compensate for each error.
struct Feedback {
  // A finished column's error is read once for this many columns, whose sums stay in registers.
  static constexpr int kColumnsAtOnce = 8;

  Levels levels;
  float tensor_scale;
  View<const float> factor;  // This is the run's diagonal block of the Cholesky factor.
  View<float> values;
  View<float> errors;  // These two are [candidate and column][row].
  View<uint8_t> codes;
  View<float> gradients;  // Only the second sweep has any; see FeedbackRun.

  __device__ float value_of(float level, Mapping mapping) const {
    return ((level - mapping.zero) * (mapping.scale * tensor_scale)) + mapping.minimum;
  }

  // Returns what the run adds to the row's loss.
  __device__ float round(int64_t candidate, int64_t row, Mapping mapping) const {
    const float step = mapping.scale * tensor_scale;
    const int64_t own = candidate * values.rows;
    float loss = 0;
    for (int64_t last = values.rows - 1; last >= 0; last -= kColumnsAtOnce) {
      float sums[kColumnsAtOnce] = {};
      for (int i = 0; i < kColumnsAtOnce && i <= last && !gradients.empty(); ++i) sums[i] = gradients(last - i, row);
      const auto pass_on = [&](int64_t done, float error, int from) {
        for (int i = 0; i < kColumnsAtOnce; ++i) {
          if (i >= from && i <= last) sums[i] = fmaf(error, factor(done, last - i), sums[i]);
        }
      };
      for (int64_t done = values.rows - 1; done > last; --done) pass_on(done, errors(own + done, row), 0);
      for (int i = 0; i < kColumnsAtOnce; ++i) {
        if (i > last) continue;
        const int64_t col = last - i;
        const float pivot = factor(col, col);
        const float wanted = fmaf(sums[i], 1 / pivot, values(col, row));
        const float quotient = (wanted - mapping.minimum) / step;
        const float level = levels.nearest(quotient, mapping.zero);
        const float got = value_of(level, mapping);
        loss = fmaf((wanted - got) * pivot, (wanted - got) * pivot, loss);
        codes(own + col, row) = static_cast<uint8_t>(levels.code(quotient, level));
        pass_on(col, errors(own + col, row) = values(col, row) - got, i + 1);
      }
    }
    return loss;
  }
};

struct Slab {
  Slab(const HessianFactor& hessian, int64_t rows, const WeightRounding& wanted, QuantizedTensor& out)
      : factor(hessian),
        rounding(wanted),
        searches(has_scale_per_run(wanted.format)),
        candidates(searches ? wanted.candidates.end() : 1),
        longest(std::ranges::max(hessian.runs, {}, [](const ColumnRun& run) { return run.positions.count; })
                    .positions.count),
        result(out),
        residuals(out.cols, rows),
        updates(out.cols, rows),
        codes(out.cols, rows),
        values(longest, rows),
        trial_errors(candidates * longest, rows),
        trial_codes(candidates * longest, rows),
        trials(candidates, rows) {}

  const HessianFactor& factor;
  const WeightRounding& rounding;
  bool searches;
  int64_t candidates;
  int64_t longest;
  CodesView result;
  Temporary<float> residuals;  // A position holds its weights until it is rounded, and their errors afterwards.
  Temporary<float> updates;    // These sum what the errors of the rounded positions bring to each other one.
  Temporary<uint8_t> codes;
  // The rest is used again for each run.
  Temporary<float> values;
  Temporary<float> trial_errors;
  Temporary<uint8_t> trial_codes;
  Temporary<Trial> trials;
};

void load_weights(const Slab& slab, ConstMatrix weights) {
  const Temporary<int32_t> order(slab.factor.order);
  for_each(weights.cols, weights.rows,
           [weights = view(weights), order = order.view(), residuals = slab.residuals.view(),
            updates = slab.updates.view()] __device__(int64_t position, int64_t row) {
             residuals(position, row) = weights(row, order[position]);
             updates(position, row) = 0;
           });
}

void update_values(const Slab& slab, Range positions) {
  for_each(positions.count, slab.values.matrix().cols,
           [inverse = view(slab.factor.run_inverses.with_rows(positions)),
            updates = view(slab.updates.matrix().with_rows(positions)),
            weights = view(slab.residuals.matrix().with_rows(positions)),
            values = slab.values.view()] __device__(int64_t col, int64_t row) {
             float sum = 0;
             for (int64_t k = col; k < inverse.rows; ++k) sum = fmaf(inverse(k, col), updates(k, row), sum);
             values(col, row) = weights(col, row) + sum;
           });
}

void try_scales(const Slab& slab, const ColumnRun& run) {
  const Feedback feedback{Levels(slab.rounding.format, DType::kF32),
                          static_cast<float>(slab.rounding.tensor_scale),
                          view(slab.factor.cholesky.with_rows(run.positions).with_cols(run.positions)),
                          view(slab.values.matrix().with_rows({0, run.positions.count})),
                          slab.trial_errors.view(),
                          slab.trial_codes.view(),
                          {}};
  const ScaleChooser chooser(slab.rounding);
  const bool searches = slab.searches;
  const int64_t block = run.block;
  for_each(slab.candidates, feedback.values.cols,
           [=, result = slab.result, trials = slab.trials.view()] __device__(int64_t candidate, int64_t row) {
             const auto value = [&](int64_t col) { return feedback.values(col, row); };
             const Mapping mapping = searches ? chooser.candidate(extremes_of(Team(true), feedback.values.rows, value),
                                                                  candidate, result.units_of(row, block))
                                              : result.mapping(row / result.block_rows, block);
             trials(candidate, row) = {mapping, feedback.round(candidate, row, mapping)};
           });
}

void keep_best_trials(const Slab& slab, const ColumnRun& run) {
  const Levels levels(slab.rounding.format, DType::kF32);
  const auto tensor_scale = static_cast<float>(slab.rounding.tensor_scale);
  const bool searches = slab.searches;
  const int64_t block = run.block;
  for_each(run.positions.count, slab.values.matrix().cols,
           [=, result = slab.result, trials = slab.trials.view(), tried = slab.trial_codes.view(),
            codes = view(slab.codes.matrix().with_rows(run.positions)),
            residuals = view(slab.residuals.matrix().with_rows(run.positions))] __device__(int64_t col, int64_t row) {
             int64_t best = 0;
             for (int64_t other = 1; other < trials.rows; ++other) {
               if (trials(other, row).loss < trials(best, row).loss) best = other;
             }
             const Mapping mapping = trials(best, row).mapping;
             codes(col, row) = tried((best * codes.rows) + col, row);
             residuals(col, row) -=
                 ((levels.level(codes(col, row)) - mapping.zero) * (mapping.scale * tensor_scale)) + mapping.minimum;
             if (searches && col == 0) result.store(row, block, mapping);
           });
}

void pass_errors_on(const Slab& slab, Range done, Range positions) {
  cuda::multiply({.first = {any_rows(slab.factor.cholesky.with_rows(done).with_cols(positions)), true},
                  .second = {any_rows(slab.residuals.matrix().with_rows(done))},
                  .out = {slab.updates.matrix().with_rows(positions), 0},
                  .adds = true});
}

// Rounds a run again with its scales fixed, and puts what that adds to its errors in their place.
void descend(const Slab& slab, const ColumnRun& run, ConstMatrix hessian, Matrix gradients) {
  const Feedback feedback{Levels(slab.rounding.format, DType::kF32),
                          static_cast<float>(slab.rounding.tensor_scale),
                          view(hessian),
                          view(slab.values.matrix().with_rows({0, run.positions.count})),
                          view(slab.residuals.matrix().with_rows(run.positions)),
                          view(slab.codes.matrix().with_rows(run.positions)),
                          view(gradients)};
  const int64_t block = run.block;
  for_each(1, feedback.values.cols, [=, result = slab.result] __device__(int64_t /*only*/, int64_t row) {
    const Mapping mapping = result.mapping(row / result.block_rows, block);
    for (int64_t col = 0; col < feedback.values.rows; ++col)
      feedback.values(col, row) = feedback.value_of(feedback.levels.level(feedback.codes(col, row)), mapping);
    feedback.round(0, row, mapping);
  });
}

// With E the errors, the gradient is L (L^T E). The slab's updates hold L^T E.
void sweep_again(const Slab& slab) {
  const HessianFactor& factor = slab.factor;
  const Matrix errors = slab.residuals.matrix();
  const Matrix whitened = slab.updates.matrix();
  std::vector<std::span<const ColumnRun>> batches = lazy_batches(factor.runs);
  std::ranges::reverse(batches);
  const auto panel = [&](Range rows) { return any_rows(factor.cholesky.with_rows(rows).with_cols({0, rows.end()})); };
  const auto whiten = [&](Range rows, bool adds) {
    cuda::multiply({.first = {panel(rows), true},
                    .second = {any_rows(errors.with_rows(rows))},
                    .out = {whitened.with_rows({0, rows.end()}), 0},
                    .adds = adds});
  };
  for (const auto& batch : batches) whiten(positions_of(batch), &batch != batches.data());
  const Temporary<float> memory(kLongestRun, errors.cols);
  for (const std::span<const ColumnRun> batch : batches) {
    const Range all = positions_of(batch);
    const Matrix gradients = memory.matrix().with_rows({0, all.count});
    cuda::multiply(
        {.first = {panel(all)}, .second = {any_rows(whitened.with_rows({0, all.end()}))}, .out = {gradients, 0}});
    for (int64_t index = std::ssize(batch) - 1; index >= 0; --index) {
      const ColumnRun& run = batch[index];
      const Range own{run.positions.first - all.first, run.positions.count};
      const ConstMatrix hessian = factor.batch_hessians.with_rows(run.positions);
      descend(slab, run, hessian.with_cols(own), gradients.with_rows(own));
      cuda::multiply({.first = {any_rows(hessian.with_cols({0, own.first})), true},
                      .second = {any_rows(errors.with_rows(run.positions))},
                      .out = {gradients.with_rows({0, own.first}), 0},
                      .adds = true});
    }
    whiten(all, true);
  }
}

void pack_codes(const Slab& slab) {
  std::vector<int32_t> inverse(slab.factor.order.size());
  for (int32_t position = 0; position < std::ssize(inverse); ++position)
    inverse[slab.factor.order[position]] = position;
  const Temporary<int32_t> positions(inverse);
  for_each(slab.result.bytes.cols, slab.result.bytes.rows,
           [result = slab.result, codes = slab.codes.view(), positions = positions.view()] __device__(int64_t byte,
                                                                                                      int64_t row) {
             int packed = 0;
             for (int i = 0; i < result.per_byte; ++i)
               packed |= codes(positions[(byte * result.per_byte) + i], row) << (4 * i);
             result.bytes(row, byte) = static_cast<uint8_t>(packed);
           });
}

void solve_rows(const HessianFactor& factor, ConstMatrix weights, const WeightRounding& rounding,
                QuantizedTensor& out) {
  // A run's errors reach the rest of its batch at once, and all earlier positions only with the whole batch.
  constexpr int64_t kStage = 512;
  const Slab slab(factor, weights.rows, rounding, out);
  load_weights(slab, weights);
  std::vector<Range> batches = cut(std::ssize(factor.runs), std::max<int64_t>(kStage / slab.longest, 1));
  std::ranges::reverse(batches);
  for (const Range batch : batches) {
    const int64_t first = factor.runs[batch.first].positions.first;
    for (int64_t index = batch.end() - 1; index >= batch.first; --index) {
      const ColumnRun& run = factor.runs[index];
      update_values(slab, run.positions);
      try_scales(slab, run);
      keep_best_trials(slab, run);
      pass_errors_on(slab, run.positions, {first, run.positions.first - first});
    }
    pass_errors_on(slab, {first, factor.runs[batch.end() - 1].positions.end() - first}, {0, first});
  }
  if (factor.batch_hessians.rows > 0) sweep_again(slab);
  pack_codes(slab);
}

}  // namespace

void add_solver_kernels(DeviceKernels& table) {
  table.invert_runs = invert_runs;
  table.solve_rows = solve_rows;
}

}  // namespace tare::cuda
