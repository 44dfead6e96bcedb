#include "methods/gptq.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/lists.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/permute.h"
#include "kernels/rows.h"

namespace tare {
namespace {

// The damping is at least this share of the Hessian's diagonal (GPTQ's percdamp). It is also the repair's ridge, and a
// target of outputs needs more of that, since it holds the residual stream's error, most of which no weights predict.
constexpr double kLeastDamping = 0.05;
constexpr double kLeastRidge = 0.2;
// This part of a column's damping follows its own diagonal entry, and the rest follows the mean entry.
constexpr double kOwnDamping = 0.7;
// The noise in a sample covariance goes with the inputs per token, so the damping grows by a prior of this many tokens
// for each input, up to a limit that still leaves the strongest directions to compensate in.
constexpr double kPriorTokens = 3;
constexpr double kMostFromPrior = 2;
// Only this share of the least-squares repair is applied. All of it would overfit the calibration text.
constexpr double kRepairShare = 0.5;

// Returns each row's share of its repair. A repair is a fit to noise if it comes from few tokens, or moves the weights
// much further than rounding does. That is judged for each kRowsPerTile rows, however many are solved at once.
std::vector<float> repair_shares(ConstMatrix repair, ConstMatrix weights, const Format& format, int64_t tokens) {
  const double share =
      kRepairShare * std::min(1.0, static_cast<double>(tokens) / static_cast<double>(2 * weights.cols));
  const std::vector<RowProducts> squares = row_products(repair, weights);
  std::vector<float> shares;
  for (const Range rows : cut(weights.rows, kRowsPerTile)) {
    RowProducts sum;
    for (const RowProducts& row : std::span(squares).subspan(rows.first, rows.count)) {
      sum.first += row.first;
      sum.second += row.second;
    }
    const double limit = format.element.tuning.repair_limit * std::sqrt(sum.second);
    const double size = std::sqrt(sum.first);
    shares.resize(rows.end(), static_cast<float>(size * share > limit ? limit / size : share));
  }
  return shares;
}

}  // namespace

Solver::Solver(HessianAccumulator sums, const std::vector<Format>& formats, bool sweeps_twice)
    : sums_(std::move(sums)), cholesky_(sums_.hessian_) {
  std::vector<float> diagonal = diagonal_of(sums_.hessian_);
  const auto inputs = static_cast<double>(diagonal.size());
  normalizer_ = static_cast<float>(inputs / std::accumulate(diagonal.begin(), diagonal.end(), 0.0));
  if (!std::isnormal(normalizer_) || !std::isfinite(amax(sums_.cross_covariance_))) return;
  choose_act_order(diagonal, formats);

  const double damping = (sums_.wanted_ == HessianAccumulator::Wanted::kOutputs ? kLeastRidge : kLeastDamping) +
                         std::min(kPriorTokens * inputs / static_cast<double>(sums_.tokens()), kMostFromPrior);
  for (float& entry : diagonal) {
    damping_.push_back(static_cast<float>(damping * (1 - kOwnDamping + (kOwnDamping * entry * normalizer_))));
    entry = (entry * normalizer_) + damping_.back();
  }
  permute_symmetric(cholesky_, order_, normalizer_, diagonal);
  if (!factor_cholesky(cholesky_)) return;

  run_inverses_ = inverses_memory_.device_matrix(cholesky_.rows, kLongestRun);
  cut_runs(formats[0]);
  if (!sweeps_twice) return;
  batch_hessians_ = batches_memory_.device_matrix(cholesky_.rows, kLongestRun);
  multiply_out_batches(cholesky_, runs_, batch_hessians_);
}

// Act-order rounds the columns with the largest inputs first, while most others can still compensate for them. Here
// it sorts whole blocks, and the columns within each, so the output needs no g_idx. Rounding starts from the end.
void Solver::choose_act_order(const std::vector<float>& diagonal, const std::vector<Format>& formats) {
  const int64_t cols = std::ssize(diagonal);
  const auto [shortest, longest] =
      std::ranges::minmax(mapped(formats, [&](const Format& own) { return own.block_cols(cols); }));
  const auto peaks_of = [&](int64_t width) {
    return mapped(cut(cols, width),
                  [&](Range block) { return std::ranges::max(std::span(diagonal).subspan(block.first, block.count)); });
  };
  const std::vector<float> outer = peaks_of(longest);
  const std::vector<float> inner = peaks_of(shortest);
  order_.resize(cols);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::stable_sort(order_, {}, [&](int32_t col) {
    return std::tuple(outer[col / longest], col / longest, inner[col / shortest], col / shortest, diagonal[col]);
  });
  positions_.resize(order_.size());
  for (int32_t position = 0; position < std::ssize(order_); ++position) positions_[order_[position]] = position;
}

void Solver::cut_runs(const Format& format) {
  constexpr int64_t kUsualRun = 128;
  const int64_t cols = std::ssize(order_);
  const int64_t width = format.block_cols(cols);
  runs_.clear();
  for (int64_t first = 0; first < cols; first = runs_.back().positions.end()) {
    const int64_t block = order_[first] / width;
    for (const Range run : cut(std::min(width, cols - (block * width)), has_scale_per_run(format) ? width : kUsualRun))
      runs_.push_back({{first + run.first, run.count}, block});
  }
  run_block_ = format.block;
  invert_runs(cholesky_, runs_, run_inverses_);
}

int64_t Solver::slab_rows() { return kRowsPerTile * (current_device() != nullptr ? 64 : 4 * thread_count()); }

int64_t Solver::memory(int64_t outputs, int64_t inputs) {
  constexpr int64_t kForLapack = 8 * kMiB;
  // These are the weights, the target, the residuals and the codes. A GPU also holds the updates and the repair's rows.
  const int64_t per_weight = ((current_device() != nullptr ? 5 : 3) * int64_t{sizeof(float)}) + 2;
  const int64_t rows = round_up(std::min(outputs, slab_rows()), kRowsPerTile);
  // In the second sweep, each thread has two matrices of its own for half a tile of rows.
  const int64_t floats = (2 * kLongestRun) + std::min(2 * rows, thread_count() * kRowsPerTile);
  return (inputs * ((int64_t{sizeof(float)} * floats) + (per_weight * rows))) + (thread_count() * kForLapack);
}

// The repair is a ridge regression. With W the weights, C the cross-covariance, D the damping and H the damped Hessian,
// it is (C + W D) H^-1 - W for a target of outputs, and W C H^-1 for a target of inputs.
void Solver::find_repair(ConstMatrix weights, int64_t first_output, Matrix repair) {
  const bool of_outputs = sums_.wanted_ == HessianAccumulator::Wanted::kOutputs;
  const Matrix ordered = ordered_.matrix_like(weights);
  if (of_outputs) {
    scale_columns(weights, damping_, repair);
  } else {
    multiply(weights, sums_.cross_covariance_, ordered);
    set_to_zero(repair);
  }
  add_scaled(of_outputs ? sums_.cross_covariance_.with_rows({first_output, weights.rows}) : ordered, normalizer_,
             repair);
  gather_columns(repair, order_, ordered);
  cholesky_solve(cholesky_, ordered);
  gather_columns(ordered, positions_, repair);
  if (of_outputs) subtract_from(repair, weights);
}

void Solver::encode(ConstMatrix weights, int64_t first_output, const WeightRounding& rounding, QuantizedTensor& out) {
  if (sums_.wanted_ != HessianAccumulator::Wanted::kNothing) {
    const Matrix target = target_.matrix_like(weights);
    find_repair(weights, first_output, target);
    scale_rows(target, repair_shares(target, weights, rounding.format, sums_.tokens()));
    add_into(weights, target);
    weights = target;
  }
  if (rounding.format.block != run_block_) cut_runs(rounding.format);
  solve_rows({cholesky_, run_inverses_, order_, runs_, batch_hessians_}, weights, rounding, ordered_, out);
}

}  // namespace tare
