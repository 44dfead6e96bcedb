#include "methods/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>

#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/feedback.h"
#include "kernels/rows.h"

namespace tare {
namespace {

// As a share of the Hessian's diagonal. It also holds the repair near the weights.
constexpr double kDamping = 0.2;
// The part of that which follows a column's own entry, and not the mean one.
constexpr double kOwnDamping = 0.7;
// Few tokens leave directions unseen, so the damping grows by as much as this many tokens for each input.
constexpr double kPriorTokens = 0.25;
// Of the least-squares repair. All of it would fit the calibration text at the cost of any other.
constexpr double kRepairShare = 0.5;

double norm_of(ConstMatrix matrix) {
  double squares = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    squares += row_products(matrix.row(row), matrix.row(row), matrix.cols).first;
  }
  return std::sqrt(squares);
}

// A repair is a fit to noise if it comes from few tokens, or moves the weights much further than rounding does.
float share_of(ConstMatrix repair, ConstMatrix weights, const Format& format, int64_t tokens) {
  const double share =
      kRepairShare * std::min(1.0, static_cast<double>(tokens) / static_cast<double>(2 * weights.cols));
  const double reach = (format.element.bits == 4 ? 0.12 : 0.03) * norm_of(weights);
  const double size = norm_of(repair);
  return static_cast<float>(size * share > reach ? reach / size : share);
}

bool has_own_scale_per_run(const Format& format) {
  return format.block > 0 && format.block <= kLongestRun && format.block_rows == 1;
}

}  // namespace

// Up to kFeedbackRows rows of a band, on one thread.
class Solver::Rows {
 public:
  Rows(const Solver& solver, const WeightRounding& rounding, ConstMatrix target, int64_t first_row,
       QuantizedTensor& out)
      : solver_(solver),
        rounding_(rounding),
        count_(target.rows),
        first_row_(first_row),
        out_(out),
        left_(memory_.matrix(target.cols, kFeedbackRows)) {
    std::fill_n(left_.data, left_.rows * left_.cols, 0.0F);
    for (int64_t row = 0; row < count_; ++row) {
      for (int64_t place = 0; place < target.cols; ++place) {
        left_.row(place)[row] = target.row(row)[solver.columns_[place]];
      }
    }
  }

  void solve(const Run& run) {
    const Range places = run.places;
    const Range done{places.end(), left_.rows - places.end()};
    const ConstMatrix factor = solver_.demand_.hessian_.with_cols(places);
    const Matrix pushes = pushes_.matrix(places.count, kFeedbackRows);
    std::fill_n(pushes.data, pushes.rows * pushes.cols, 0.0F);
    add_transposed_product(factor.with_rows(done), left_.with_rows(done), pushes);
    const Matrix values = values_.matrix(places.count, kFeedbackRows);
    copy_into(left_.with_rows(places), values);
    add_transposed_product(solver_.inverses_.with_rows(places).with_cols({0, places.count}), pushes, values);
    const FeedbackRun problem{rounding_.format, factor.with_rows(places), values};
    if (has_own_scale_per_run(rounding_.format)) search(problem, run.block);
    const Matrix rounded = rounded_.matrix(places.count, kFeedbackRows);
    auto* codes = codes_.array<uint8_t>(places.count * kFeedbackRows);
    feedback_round(problem, grids_of(out_, first_row_, run.block), rounded, codes);
    subtract_from(left_.with_rows(places), rounded);
    for (int64_t row = 0; row < count_; ++row) {
      for (int64_t i = 0; i < places.count; ++i) {
        store(row, solver_.columns_[places.first + i], codes[(i * kFeedbackRows) + row]);
      }
    }
  }

 private:
  int64_t index_of(const QuantizedTensor& tensor, int64_t row, int64_t block) const {
    return (row / tensor.format.block_rows * tensor.format.blocks_across(tensor.cols)) + block;
  }

  RowGrids grids_of(const QuantizedTensor& tensor, int64_t first_row, int64_t block) {
    const Format& format = tensor.format;
    const int64_t bytes = dtype_bytes(format.scale);
    RowGrids grids{};
    grids.steps.fill(static_cast<float>(tensor.tensor_scale));
    if (format.block == 0) return grids;
    const std::span<std::byte> stored = gathered_.resize(count_ * bytes);
    for (int64_t row = 0; row < count_; ++row) {
      const int64_t index = index_of(tensor, first_row + row, block);
      std::copy_n(&tensor.scales.bytes()[index * bytes], bytes, &stored[row * bytes]);
      if (format.zero_point) grids.zeros[row] = std::to_integer<int8_t>(tensor.zeros.bytes()[index]);
    }
    widen_scales(format.scale, stored, scales_);
    for (int64_t row = 0; row < count_; ++row) grids.steps[row] *= scales_[row];
    return grids;
  }

  // The candidates are those of plain rounding, for the weights as the errors so far have moved them.
  void search(const FeedbackRun& problem, int64_t block) {
    const int64_t width = problem.values.rows;
    const int64_t bytes = dtype_bytes(rounding_.format.scale);
    auto* upright = upright_.array<float>(kFeedbackRows * width);
    transpose(reinterpret_cast<const std::byte*>(problem.values.data), width, kFeedbackRows, sizeof(float),
              reinterpret_cast<std::byte*>(upright));
    PerRow least;
    WeightRounding single = rounding_;
    for (single.candidates = {0, 1}; single.candidates.first < rounding_.candidates.end(); ++single.candidates.first) {
      tare::encode(as_rows(upright, count_, width), single, tried_);
      const PerRow errors = feedback_errors(problem, grids_of(tried_, 0, 0));
      for (int64_t row = 0; row < count_; ++row) {
        if (single.candidates.first > 0 && !(errors[row] < least[row])) continue;
        least[row] = errors[row];
        const int64_t index = index_of(out_, first_row_ + row, block);
        std::copy_n(&tried_.scales.bytes()[row * bytes], bytes, &out_.scales.bytes()[index * bytes]);
        if (out_.format.zero_point) out_.zeros.bytes()[index] = tried_.zeros.bytes()[row];
      }
    }
  }

  void store(int64_t row, int64_t col, uint8_t code) {
    const int64_t index = ((first_row_ + row) * out_.cols) + col;
    if (out_.format.element.bits == 8) {
      out_.codes.bytes()[index] = std::byte{code};
      return;
    }
    std::byte& pair = out_.codes.bytes()[index / 2];
    const int64_t shift = index % 2 * 4;
    pair = (pair & (std::byte{0xF0} >> shift)) | (std::byte{code} << shift);
  }

  const Solver& solver_;
  const WeightRounding& rounding_;
  int64_t count_;
  int64_t first_row_;
  QuantizedTensor& out_;
  Buffer memory_;
  Matrix left_;  // By place: the target, less what it has been rounded to once that is known.
  Buffer pushes_;
  Buffer values_;
  Buffer rounded_;
  Buffer upright_;
  Buffer codes_;
  Buffer gathered_;
  std::vector<float> scales_;
  QuantizedTensor tried_;
};

// The blocks with the largest inputs are rounded first, while most others can still make up for them; and so within
// each.
void Solver::choose_order(const Format& format) {
  constexpr int64_t kUsualRun = 128;
  const ConstMatrix hessian = demand_.hessian_;
  const auto energy = [&](int64_t col) { return hessian.row(col)[col]; };
  const int64_t width = format.block_cols(hessian.cols);
  std::vector<std::vector<int64_t>> blocks;
  for (const Range block : cut(hessian.cols, width)) {
    std::vector<int64_t>& columns = blocks.emplace_back(block.count);
    std::iota(columns.begin(), columns.end(), block.first);
    std::ranges::stable_sort(columns, {}, energy);
  }
  std::ranges::stable_sort(blocks, {}, [&](const std::vector<int64_t>& columns) { return energy(columns.back()); });
  for (const std::vector<int64_t>& columns : blocks) {
    for (const Range run : cut(std::ssize(columns), has_own_scale_per_run(format) ? width : kUsualRun)) {
      runs_.push_back({{std::ssize(columns_) + run.first, run.count}, columns[0] / width});
    }
    columns_.insert(columns_.end(), columns.begin(), columns.end());
  }
}

bool Solver::factor() {
  const Matrix hessian = demand_.hessian_;
  std::vector<float> diagonal;
  diagonal.reserve(columns_.size());
  for (const int64_t col : columns_) diagonal.push_back((hessian.row(col)[col] * unit_) + damping_[col]);
  parallel_rows(hessian, [&](int64_t row) {
    for (int64_t col = 0; col < row; ++col) {
      const auto [low, high] = std::minmax(columns_[row], columns_[col]);
      hessian.row(row)[col] = hessian.row(low)[high] * unit_;
    }
    hessian.row(row)[row] = diagonal[row];
  });
  return factor_cholesky(hessian);
}

Solver::Solver(HessianAccumulator demand, const Format& format) : demand_(std::move(demand)) {
  const ConstMatrix hessian = demand_.hessian_;
  const int64_t size = hessian.rows;
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) trace += hessian.row(i)[i];
  unit_ = static_cast<float>(static_cast<double>(size) / trace);
  if (!std::isnormal(unit_) || !std::isfinite(amax(demand_.pull_))) return;
  const double damping = kDamping + (kPriorTokens * static_cast<double>(size) / static_cast<double>(demand_.tokens_));
  for (int64_t i = 0; i < size; ++i) {
    damping_.push_back(static_cast<float>(damping * (1 - kOwnDamping + (kOwnDamping * hessian.row(i)[i] * unit_))));
  }
  choose_order(format);
  if (!factor()) runs_.clear();
  inverses_ = inverses_memory_.matrix(size, kLongestRun);
  for (const auto& [places, block] : runs_) {
    const Matrix inverse = inverses_.with_rows(places).with_cols({0, places.count});
    for (int64_t row = 0; row < places.count; ++row) {
      std::fill_n(inverse.row(row), places.count, 0.0F);
      inverse.row(row)[row] = 1;
    }
    solve_triangular(hessian.with_rows(places).with_cols(places), inverse);
  }
}

int64_t Solver::memory(int64_t inputs) {
  constexpr int64_t kForLapack = 8 * kMiB;
  return (int64_t{sizeof(float)} * inputs * (kLongestRun + (thread_count() * kFeedbackRows))) +
         (thread_count() * kForLapack);
}

// With H the damped Hessian, the weights that meet the demand best are (pull + damping x weights) / H if it is for
// outputs, and weights + weights x pull / H if it is for inputs.
void Solver::find_repair(ConstMatrix weights, int64_t first_output, Matrix repair) {
  const bool of_outputs = demand_.wanted_ == HessianAccumulator::Wanted::kOutputs;
  if (!of_outputs) multiply(weights, demand_.pull_, repair);
  const ConstMatrix pull = of_outputs ? demand_.pull_.with_rows({first_output, weights.rows}) : repair;
  const Matrix ordered = ordered_.matrix(weights.rows, weights.cols);
  parallel_rows(ordered, [&](int64_t row) {
    std::ranges::transform(columns_, ordered.row(row), [&](int64_t col) {
      return (pull.row(row)[col] * unit_) + (of_outputs ? damping_[col] * weights.row(row)[col] : 0);
    });
  });
  cholesky_solve(demand_.hessian_, ordered);
  parallel_rows(ordered, [&](int64_t row) {
    for (int64_t place = 0; place < ordered.cols; ++place) repair.row(row)[columns_[place]] = ordered.row(row)[place];
  });
  if (of_outputs) subtract_from(repair, weights);
}

SquaredSums Solver::encode(FloatRows weights, int64_t first_output, const WeightRounding& rounding,
                           QuantizedTensor& out) {
  const Matrix source = source_.matrix(weights.rows, weights.cols);
  const Matrix target = target_.matrix(weights.rows, weights.cols);
  widen_into(weights, source);
  if (demand_.wanted_ == HessianAccumulator::Wanted::kNothing) {
    copy_into(source, target);
  } else {
    find_repair(source, first_output, target);
    scale_and_shift(target, share_of(target, source, rounding.format, demand_.tokens()), {});
    add_into(source, target);
  }
  WeightRounding start = rounding;
  if (has_own_scale_per_run(rounding.format)) start.candidates = {0, 1};
  tare::encode(as_rows(target.data, target.rows, target.cols), start, out);
  parallel_for(weights.rows, kFeedbackRows, [&](int64_t begin, int64_t end) {
    Rows rows(*this, rounding, target.with_rows({begin, end - begin}), begin, out);
    for (const Run& run : runs_ | std::views::reverse) rows.solve(run);
  });

  decode(out, static_cast<float>(out.tensor_scale), DType::kF32, target_);
  subtract_from(target, source);
  return {std::pow(norm_of(target), 2), std::pow(norm_of(source), 2)};
}

}  // namespace tare
