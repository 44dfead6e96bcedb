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
#include "kernels/rows.h"

namespace tare {
namespace {

// Solves up to kRowsPerTask rows on one thread. Its matrices are transposed: they have a row for each position.
class RowTask {
 public:
  RowTask(const HessianFactor& factor, ConstMatrix weights, Range rows, const WeightRounding& rounding, Matrix scratch,
          QuantizedTensor& out)
      : factor_(factor), rounding_(rounding), rows_(rows), out_(out), residuals_(scratch) {
    for (int64_t position = 0; position < weights.cols; ++position) {
      float* values = residuals_.row(position);
      for (int64_t row = 0; row < rows.count; ++row)
        values[row] = weights.row(rows.first + row)[factor.order[position]];
      std::fill(values + rows.count, values + kRowsPerTask, 0.0F);
    }
  }

  // Rounds consecutive runs, from the last. The errors of all later columns reach them in one large product.
  void solve(std::span<const ColumnRun> batch) {
    const int64_t first = batch.front().positions.first;
    const Range positions{first, batch.back().positions.end() - first};
    const Matrix updates = updates_.matrix(positions.count, kRowsPerTask);
    set_to_zero(updates);
    add_errors({positions.end(), residuals_.rows - positions.end()}, positions, updates);
    for (const ColumnRun& run : batch | std::views::reverse) {
      const Matrix update = updates.with_rows({run.positions.first - first, run.positions.count});
      add_errors({run.positions.end(), positions.end() - run.positions.end()}, run.positions, update);
      round_run(run, update);
    }
  }

 private:
  void add_errors(Range done, Range positions, Matrix update) const {
    add_transposed_product(factor_.cholesky.with_rows(done).with_cols(positions), residuals_.with_rows(done), update);
  }

  void round_run(const ColumnRun& run, ConstMatrix update) {
    const Range positions = run.positions;
    const ConstMatrix cholesky = factor_.cholesky.with_cols(positions);
    const Matrix values = values_.matrix(positions.count, kRowsPerTask);
    copy_into(residuals_.with_rows(positions), values);
    add_transposed_product(factor_.run_inverses.with_rows(positions).with_cols({0, positions.count}), update, values);

    const FeedbackRun problem{rounding_.format, cholesky.with_rows(positions), values};
    if (has_scale_per_run(rounding_.format)) search_scales(problem, run.block);
    const Matrix rounded = rounded_.matrix(positions.count, kRowsPerTask);
    auto* codes = codes_.array<uint8_t>(positions.count * kRowsPerTask);
    feedback_round(problem, grids_of(out_, rows_.first, run.block), rounded, codes);
    subtract_from(residuals_.with_rows(positions), rounded);
    for (int64_t row = 0; row < rows_.count; ++row) {
      for (int64_t i = 0; i < positions.count; ++i) {
        store(row, factor_.order[positions.first + i], codes[(i * kRowsPerTask) + row]);
      }
    }
  }

  static int64_t scale_index(const QuantizedTensor& tensor, int64_t row, int64_t block) {
    return (row / tensor.format.block_rows * tensor.format.blocks_across(tensor.cols)) + block;
  }

  RowGrids grids_of(const QuantizedTensor& tensor, int64_t first_row, int64_t block) {
    const Format& format = tensor.format;
    const int64_t bytes = dtype_bytes(format.scale);
    RowGrids grids{};
    grids.steps.fill(static_cast<float>(tensor.tensor_scale));
    if (format.block == 0) return grids;
    const std::span<std::byte> stored = stored_scales_.resize(rows_.count * bytes);
    for (int64_t row = 0; row < rows_.count; ++row) {
      const int64_t index = scale_index(tensor, first_row + row, block);
      std::copy_n(&tensor.scales.bytes()[index * bytes], bytes, &stored[row * bytes]);
      if (format.zero_point) grids.zeros[row] = std::to_integer<int8_t>(tensor.zeros.bytes()[index]);
    }
    widen_scales(format.scale, stored, scales_);
    for (int64_t row = 0; row < rows_.count; ++row) grids.steps[row] *= scales_[row];
    return grids;
  }

  // Tries the candidate scales of round-to-nearest on the updated weights, and keeps each row's best by GPTQ's loss.
  void search_scales(const FeedbackRun& problem, int64_t block) {
    const int64_t width = problem.values.rows;
    const int64_t bytes = dtype_bytes(rounding_.format.scale);
    auto* by_row = by_row_.array<float>(kRowsPerTask * width);
    transpose(reinterpret_cast<const std::byte*>(problem.values.data), width, kRowsPerTask, sizeof(float),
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
  Buffer updates_;
  Buffer values_;
  Buffer rounded_;
  Buffer by_row_;
  Buffer codes_;
  Buffer stored_scales_;
  std::vector<float> scales_;
  QuantizedTensor tried_;
};

}  // namespace

void invert_runs(ConstMatrix cholesky, std::span<const ColumnRun> runs, Matrix inverses) {
  if (const DeviceKernels* device = kernels_for(cholesky.data)) return device->invert_runs(cholesky, runs, inverses);
  parallel_tasks(std::ssize(runs), [&](int64_t run) {
    const Range positions = runs[run].positions;
    invert_triangular(cholesky.with_rows(positions).with_cols(positions),
                      inverses.with_rows(positions).with_cols({0, positions.count}));
  });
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
  constexpr int64_t kLazyBatch = 128;  // Short runs are taken together, as in GPTQ's lazy batches.
  const std::vector<Range> batches =
      cut(std::ssize(factor.runs), std::max<int64_t>(kLazyBatch / factor.runs[0].positions.count, 1));
  const std::vector<Range> tasks = cut(weights.rows, kRowsPerTask);
  const Matrix residuals = scratch.matrix(std::ssize(tasks) * weights.cols, kRowsPerTask);
  parallel_tasks(std::ssize(tasks), [&](int64_t index) {
    RowTask task(factor, weights, tasks[index], rounding, residuals.with_rows({index * weights.cols, weights.cols}),
                 out);
    for (const Range batch : batches | std::views::reverse) task.solve(factor.runs.subspan(batch.first, batch.count));
  });
}

}  // namespace tare
