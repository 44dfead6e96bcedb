#include "kernels/solve_rows.h"

#include <algorithm>
#include <ranges>
#include <vector>

#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/device_kernels.h"
#include "kernels/feedback.h"
#include "kernels/ggml_blocks.h"
#include "kernels/rows.h"

namespace tare {
namespace {

// Adds what the errors of the rounded positions `done` bring to some others.
void add_errors(const HessianFactor& factor, ConstMatrix residuals, Range done, Range positions, Matrix update) {
  add_transposed_product(factor.cholesky.with_rows(done).with_cols(positions), residuals.with_rows(done), update);
}

// Rounds up to kFeedbackRows rows on one thread. Its matrices are transposed: they have a row for each position.
class RowTask {
 public:
  RowTask(const HessianFactor& factor, Range rows, const WeightRounding& rounding, Matrix residuals,
          QuantizedTensor& out)
      : factor_(factor), rounding_(rounding), rows_(rows), out_(out), residuals_(residuals) {}

  // Rounds consecutive runs, from the last. `updates` has what the errors of all later positions bring to them.
  void solve(std::span<const ColumnRun> runs, Matrix updates) {
    const Range all = positions_of(runs);
    const auto updates_of = [&](Range some) { return updates.with_rows({some.first - all.first, some.count}); };
    const auto batches = lazy_batches(runs);
    for (const std::span<const ColumnRun> batch : batches | std::views::reverse) {
      const Range positions = positions_of(batch);
      add_errors(factor_, residuals_, {positions.end(), all.end() - positions.end()}, positions, updates_of(positions));
      for (const ColumnRun& run : batch | std::views::reverse) {
        const Range own = run.positions;
        add_errors(factor_, residuals_, {own.end(), positions.end() - own.end()}, own, updates_of(own));
        round_run(run, updates_of(own));
      }
    }
  }

  // With E the errors, the gradient is L (L^T E), and both products need only a batch's own rows of L. `weights` are
  // transposed like the rest. They become the rounded weights, and then what the sweep adds to their errors.
  void sweep_again(Matrix weights) {
    const auto batches = lazy_batches(factor_.runs);
    const Matrix whitened = whitened_.matrix(weights.rows, kFeedbackRows);
    const auto panel = [&](Range rows) { return factor_.cholesky.with_rows(rows).with_cols({0, rows.end()}); };
    const auto add_to_errors = [&](Range rows, ConstMatrix more) {
      add_transposed_product(panel(rows), more, whitened.with_rows({0, rows.end()}));
    };
    set_to_zero(whitened);
    for (const auto& batch : batches) add_to_errors(positions_of(batch), residuals_.with_rows(positions_of(batch)));
    subtract_from(weights, residuals_);
    for (const std::span<const ColumnRun> batch : batches | std::views::reverse) {
      const Range all = positions_of(batch);
      const Matrix gradients = values_.matrix(all.count, kFeedbackRows);
      multiply(panel(all), whitened.with_rows({0, all.end()}), gradients);
      for (const ColumnRun& run : batch | std::views::reverse) {
        const Range own{run.positions.first - all.first, run.positions.count};
        const ConstMatrix hessian = factor_.batch_hessians.with_rows(run.positions);
        const Matrix values = weights.with_rows(run.positions);
        round_and_store({rounding_.format, hessian.with_cols(own), values, gradients.with_rows(own)}, run, values);
        add_transposed_product(hessian.with_cols({0, own.first}), values, gradients.with_rows({0, own.first}));
      }
      add_to_errors(all, weights.with_rows(all));
    }
  }

 private:
  void round_run(const ColumnRun& run, ConstMatrix update) {
    const Range positions = run.positions;
    const ConstMatrix cholesky = factor_.cholesky.with_cols(positions);
    const Matrix values = values_.matrix(positions.count, kFeedbackRows);
    copy_into(residuals_.with_rows(positions), values);
    add_transposed_product(factor_.run_inverses.with_rows(positions).with_cols({0, positions.count}), update, values);

    const FeedbackRun problem{rounding_.format, cholesky.with_rows(positions), values};
    if (rounding_.format.rule == ScaleRule::kGgml) {
      search_ggml_scales(problem, run.block);
    } else if (has_scale_per_run(rounding_.format)) {
      search_scales(problem, run.block);
    }
    round_and_store(problem, run, residuals_.with_rows(positions));
  }

  // Subtracts the rounded values from `rest`.
  void round_and_store(const FeedbackRun& problem, const ColumnRun& run, Matrix rest) {
    const Range positions = run.positions;
    const Matrix rounded = rounded_.matrix(positions.count, kFeedbackRows);
    auto* codes = codes_.array<uint8_t>(positions.count * kFeedbackRows);
    feedback_round(problem, grids_of(out_, rows_.first, run.block), rounded, codes);
    subtract_from(rest, rounded);
    for (int64_t row = 0; row < rows_.count; ++row) {
      for (int64_t i = 0; i < positions.count; ++i) {
        store(row, factor_.order[positions.first + i], codes[(i * kFeedbackRows) + row]);
      }
    }
  }

  static float* floats_in(const Buffer& buffer) { return reinterpret_cast<float*>(buffer.bytes().data()); }

  static int64_t scale_index(const QuantizedTensor& tensor, int64_t row, int64_t block) {
    return (row / tensor.format.block_rows * tensor.format.blocks_across(tensor.cols)) + block;
  }

  RowGrids grids_of(const QuantizedTensor& tensor, int64_t first_row, int64_t block) {
    const Format& format = tensor.format;
    const int64_t bytes = dtype_bytes(format.scale);
    RowGrids grids{};
    grids.steps.fill(static_cast<float>(tensor.tensor_scale));
    grids.zeros.fill(format.implied_zero());
    if (format.block == 0) return grids;
    const std::span<std::byte> stored = stored_scales_.resize(rows_.count * bytes);
    for (int64_t row = 0; row < rows_.count; ++row) {
      const int64_t index = scale_index(tensor, first_row + row, block);
      std::copy_n(&tensor.scales.bytes()[index * bytes], bytes, &stored[row * bytes]);
      if (format.zero_point) grids.zeros[row] = std::to_integer<int8_t>(tensor.zeros.bytes()[index]);
      if (format.minimum) grids.minima[row] = floats_in(tensor.minima)[index];
    }
    widen_scales(format.scale, stored, scales_);
    for (int64_t row = 0; row < rows_.count; ++row) grids.steps[row] *= scales_[row];
    return grids;
  }

  // Tries the candidate scales of round-to-nearest on the updated weights, and keeps each row's best by GPTQ's loss.
  void search_scales(const FeedbackRun& problem, int64_t block) {
    const int64_t width = problem.values.rows;
    const int64_t bytes = dtype_bytes(rounding_.format.scale);
    auto* by_row = by_row_.array<float>(kFeedbackRows * width);
    transpose(reinterpret_cast<const std::byte*>(problem.values.data), width, kFeedbackRows, sizeof(float),
              reinterpret_cast<std::byte*>(by_row));
    PerRow least;
    WeightRounding single = rounding_;
    for (single.candidates = {0, 1}; single.candidates.first < rounding_.candidates.end(); ++single.candidates.first) {
      encode(as_rows(by_row, rows_.count, width), single, tried_);
      const PerRow errors = feedback_errors(problem, grids_of(tried_, 0, 0));
      for (int64_t row = 0; row < rows_.count; ++row) {
        if (single.candidates.first > 0 && !(errors[row] < least[row])) continue;
        least[row] = errors[row];
        const int64_t index = scale_index(out_, rows_.first + row, block);
        std::copy_n(&tried_.scales.bytes()[row * bytes], bytes, &out_.scales.bytes()[index * bytes]);
        if (out_.format.zero_point) out_.zeros.bytes()[index] = tried_.zeros.bytes()[row];
      }
    }
  }

  // Does the same among the scales that the super-blocks' units allow, which the first pass has fixed.
  void search_ggml_scales(const FeedbackRun& problem, int64_t block) {
    const Format& format = out_.format;
    ggml_blocks::Extents extents;
    ggml_blocks::find_extremes(problem.values, extents);
    for (int64_t row = 0; row < kFeedbackRows && format.scale_bits > 0; ++row) {
      const int64_t index = scale_index(out_, rows_.first + std::min(row, rows_.count - 1), block);
      const float* units = floats_in(out_.units) + (index * format.block / kSuperBlock * 2);
      extents.scale_units[row] = units[0];
      extents.minimum_units[row] = units[1];
    }
    PerRow least;
    RowGrids best;
    for (int64_t candidate = 0; candidate < rounding_.candidates.end(); ++candidate) {
      const RowGrids tried = ggml_blocks::candidate_grids(format, extents, candidate);
      const PerRow errors = feedback_errors(problem, tried);
      for (int64_t row = 0; row < kFeedbackRows; ++row) {
        const bool is_better = candidate == 0 || errors[row] < least[row];
        least[row] = is_better ? errors[row] : least[row];
        best.steps[row] = is_better ? tried.steps[row] : best.steps[row];
        best.minima[row] = is_better ? tried.minima[row] : best.minima[row];
      }
    }
    const FloatRows scales = convert(as_rows(best.steps.data(), 1, kFeedbackRows), format.scale, stored_scales_);
    const int64_t bytes = dtype_bytes(format.scale);
    for (int64_t row = 0; row < rows_.count; ++row) {
      const int64_t index = scale_index(out_, rows_.first + row, block);
      std::copy_n(scales.at(row), bytes, &out_.scales.bytes()[index * bytes]);
      if (format.minimum) floats_in(out_.minima)[index] = best.minima[row];
    }
  }

  void store(int64_t row, int64_t col, uint8_t code) {
    const int64_t index = ((rows_.first + row) * out_.cols) + col;
    if (!out_.format.element.in_nibbles()) {
      out_.codes.bytes()[index] = std::byte{code};
      return;
    }
    std::byte& pair = out_.codes.bytes()[index / 2];
    const int64_t shift = index % 2 * 4;
    pair = (pair & (std::byte{0xF0} >> shift)) | (std::byte{code} << shift);
  }

  const HessianFactor& factor_;
  const WeightRounding& rounding_;
  Range rows_;
  QuantizedTensor& out_;
  Matrix residuals_;  // A position holds its weights until it is rounded, and their errors afterwards.
  Buffer values_;
  Buffer rounded_;
  Buffer whitened_;
  Buffer by_row_;
  Buffer codes_;
  Buffer stored_scales_;
  std::vector<float> scales_;
  QuantizedTensor tried_;
};

// Row i of `out` becomes column order[i] of `in`, followed by zeros.
void transpose_columns(ConstMatrix in, std::span<const int32_t> order, Matrix out) {
  for (int64_t position = 0; position < out.rows; ++position) {
    float* values = out.row(position);
    for (int64_t row = 0; row < in.rows; ++row) values[row] = in.row(row)[order[position]];
    std::fill(values + in.rows, values + out.cols, 0.0F);
  }
}

}  // namespace

void invert_runs(ConstMatrix cholesky, std::span<const ColumnRun> runs, Matrix inverses) {
  if (const DeviceKernels* device = kernels_for(cholesky.data)) return device->invert_runs(cholesky, runs, inverses);
  parallel_tasks(std::ssize(runs), [&](int64_t run) {
    const Range positions = runs[run].positions;
    invert_triangular(cholesky.with_rows(positions).with_cols(positions),
                      inverses.with_rows(positions).with_cols({0, positions.count}));
  });
}

void multiply_out_batches(Matrix cholesky, std::span<const ColumnRun> runs, Matrix hessians) {
  // A stride of one more walks down the diagonal. The last rows have fewer entries to their right.
  const int64_t whole = std::max<int64_t>(cholesky.rows - kLongestRun, 0);
  set_to_zero({cholesky.data + 1, whole, kLongestRun, cholesky.stride + 1});
  for (int64_t row = whole; row + 1 < cholesky.rows; ++row)
    set_to_zero({cholesky.row(row) + row + 1, 1, cholesky.cols - row - 1});

  const auto batches = lazy_batches(runs);
  const auto multiply_out = [&](int64_t batch) {
    const Range rows = positions_of(batches[batch]);
    const ConstMatrix panel = cholesky.with_rows(rows).with_cols({0, rows.end()});
    multiply_by_transposed(panel, panel, hessians.with_rows(rows).with_cols({0, rows.count}));
  };
  if (kernels_for(cholesky.data) == nullptr) return parallel_tasks(std::ssize(batches), multiply_out);
  for (int64_t batch = 0; batch < std::ssize(batches); ++batch) multiply_out(batch);
}

void solve_rows(const HessianFactor& factor, ConstMatrix weights, const WeightRounding& rounding, Buffer& scratch,
                QuantizedTensor& out) {
  // This first pass shapes `out`, and fixes the scales that several runs or rows share.
  WeightRounding start = rounding;
  if (has_scale_per_run(rounding.format)) start.candidates = {0, 1};
  Buffer gapless;
  encode(convert(weights, DType::kF32, gapless), start, out);
  if (const DeviceKernels* device = kernels_for(weights.data))
    return device->solve_rows(factor, weights, rounding, out);
  // Each tile of rows has its residuals, and then the updates of one stage's positions.
  constexpr int64_t kStage = 512;
  const std::vector<Range> tiles = cut(weights.rows, kRowsPerTile);
  const Matrix memory = scratch.matrix(std::ssize(tiles) * (weights.cols + kStage), kRowsPerTile);
  const auto residuals_of = [&](int64_t tile) {
    return memory.with_rows({tile * (weights.cols + kStage), weights.cols});
  };
  const auto updates_of = [&](int64_t tile) { return residuals_of(tile).with_rows({weights.cols, kStage}); };
  const auto for_each_part = [&](int64_t count, int64_t step, const auto& body, Where where = Where::current()) {
    const std::vector<Range> parts = cut(count, step);
    parallel_tasks(
        std::ssize(tiles) * std::ssize(parts),
        [&](int64_t task) { body(task / parts.size(), parts[task % parts.size()]); }, where);
  };
  for_each_part(weights.cols, kStage, [&](int64_t tile, Range positions) {
    transpose_columns(weights.with_rows(tiles[tile]), factor.order.subspan(positions.first, positions.count),
                      residuals_of(tile).with_rows(positions));
  });
  const int64_t longest =
      std::ranges::max(factor.runs, {}, [](const ColumnRun& run) { return run.positions.count; }).positions.count;
  const std::vector<Range> stages = cut(std::ssize(factor.runs), kStage / longest);
  for (const Range stage : stages | std::views::reverse) {
    const std::span<const ColumnRun> runs = factor.runs.subspan(stage.first, stage.count);
    const Range positions = positions_of(runs);
    for_each_part(positions.count, kLazyBatch, [&](int64_t tile, Range some) {
      set_to_zero(updates_of(tile).with_rows(some));
      add_errors(factor, residuals_of(tile), {positions.end(), weights.cols - positions.end()},
                 {positions.first + some.first, some.count}, updates_of(tile).with_rows(some));
    });
    for_each_part(kRowsPerTile, kFeedbackRows, [&](int64_t tile, Range half) {
      const Range rows{tiles[tile].first + half.first, std::min(half.count, tiles[tile].count - half.first)};
      if (rows.count > 0)
        RowTask(factor, rows, rounding, residuals_of(tile).with_cols(half), out)
            .solve(runs, updates_of(tile).with_cols(half));
    });
  }
  if (factor.batch_hessians.rows == 0) return;
  const std::vector<Range> halves = cut(weights.rows, kFeedbackRows);
  parallel_tasks(std::ssize(halves), [&](int64_t half) {
    const Range rows = halves[half];
    Buffer own;
    const Matrix transposed = own.matrix(weights.cols, kFeedbackRows);
    transpose_columns(weights.with_rows(rows), factor.order, transposed);
    const Matrix residuals =
        residuals_of(rows.first / kRowsPerTile).with_cols({rows.first % kRowsPerTile, kFeedbackRows});
    RowTask(factor, rows, rounding, residuals, out).sweep_again(transposed);
  });
}

}  // namespace tare
