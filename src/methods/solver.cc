#include "methods/solver.h"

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

// As shares of the Hessian's mean diagonal.
constexpr double kDamping = 0.01;
constexpr double kRepairRidge = 0.1;
// Of the least-squares repair. All of it would fit the calibration text at the cost of any other.
constexpr float kRepairShare = 0.5;

double norm_of(ConstMatrix matrix) {
  double squares = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    squares += row_products(matrix.row(row), matrix.row(row), matrix.cols).first;
  }
  return std::sqrt(squares);
}

// A repair that moves the weights much further than rounding does is a fit to noise, as from few tokens.
float share_within_reach(ConstMatrix repair, ConstMatrix weights, const Format& format) {
  const double reach = (format.element.bits == 4 ? 0.12 : 0.03) * norm_of(weights);
  const double size = norm_of(repair);
  return size > reach ? static_cast<float>(reach / size) : 1;
}

bool has_own_scale_per_run(const Format& format) {
  return format.block > 0 && format.block <= kLongestRun && format.block_rows == 1;
}

}  // namespace

Demand::Demand(int64_t outputs, int64_t inputs) {
  const Matrix both = memory_.matrix(inputs + outputs, inputs);
  std::fill_n(both.data, both.rows * both.cols, 0.0F);
  hessian_ = both.with_rows({0, inputs});
  pull_ = both.with_rows({inputs, outputs});
}

void Demand::add(ConstMatrix inputs, ConstMatrix lacking) {
  add_lower_gram(inputs, hessian_);
  add_transposed_product(lacking, inputs, pull_);
}

// With the solver's factor, and the copy of a panel that dividing takes.
int64_t Demand::memory(int64_t outputs, int64_t inputs) {
  return int64_t{sizeof(float)} * ((((2 * inputs) + outputs) * inputs) + (kLongestRun * std::max(inputs, outputs)));
}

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
    const ConstMatrix factor = solver_.factor_.with_cols(places);
    const Matrix values = values_.matrix(places.count, kFeedbackRows);
    copy_into(left_.with_rows(places), values);
    add_transposed_product(factor.with_rows(done), left_.with_rows(done), values);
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

// In the solver's order, and in units of the mean diagonal.
bool Solver::factor(double damping) {
  const ConstMatrix hessian = demand_.hessian_;
  parallel_rows(factor_, [&](int64_t row) {
    for (int64_t col = 0; col <= row; ++col) {
      const auto [low, high] = std::minmax(columns_[row], columns_[col]);
      factor_.row(row)[col] = hessian.row(high)[low];
    }
    factor_.row(row)[row] += static_cast<float>(damping);
  });
  return factor_cholesky(factor_);
}

Solver::Solver(Demand demand, const Format& format) : demand_(std::move(demand)) {
  const Matrix hessian = demand_.hessian_;
  const int64_t size = hessian.rows;
  double trace = 0;
  for (int64_t i = 0; i < size; ++i) trace += hessian.row(i)[i];
  const auto unit = static_cast<float>(static_cast<double>(size) / trace);
  if (!std::isnormal(unit) || !std::isfinite(amax(demand_.pull_))) return;
  scale_and_shift(hessian, unit, {});
  factor_ = factor_memory_.matrix(size, size);

  columns_.resize(size);
  std::iota(columns_.begin(), columns_.end(), 0);
  if (!factor(kRepairRidge)) return;
  scale_and_shift(demand_.pull_, kRepairShare * unit, {});
  divide_by_factored(factor_, demand_.pull_);

  columns_.clear();
  choose_order(format);
  if (!factor(kDamping) && !factor(kRepairRidge)) runs_.clear();
  // Below each run's triangle, the factor then gives directly how later errors move the run's weights.
  for (const auto& [places, block] : runs_) {
    const Matrix columns = factor_.with_cols(places);
    if (places.end() < size) {
      divide_by_lower(columns.with_rows(places), columns.with_rows({places.end(), size - places.end()}));
    }
  }
}

SquaredSums Solver::encode(FloatRows weights, int64_t first_output, const WeightRounding& rounding,
                           QuantizedTensor& out) {
  const Matrix source = source_.matrix(weights.rows, weights.cols);
  const Matrix target = target_.matrix(weights.rows, weights.cols);
  widen_into(weights, source);
  copy_into(demand_.pull_.with_rows({first_output, weights.rows}), target);
  scale_and_shift(target, share_within_reach(target, source, rounding.format), {});
  add_into(source, target);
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
