#include "methods/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/block_grams.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rows.h"

namespace tare {

void Peak::add(ConstMatrix rows) {
  Peak batch;
  batch.value_ = amax(rows);
  merge(batch);
}

void Peak::merge(const Peak& other) {
  if (std::isnan(other.value_) || other.value_ > value_) value_ = other.value_;
}

void Channels::add(ConstMatrix batch) {
  rows += batch.rows;
  peaks.resize(batch.cols);
  highs.resize(batch.cols, std::numeric_limits<float>::lowest());
  lows.resize(batch.cols, std::numeric_limits<float>::max());
  values.resize(batch.cols);
  magnitudes.resize(batch.cols);
  squares.resize(batch.cols);
  add_column_sums(batch, {peaks, highs, lows, values, magnitudes, squares});
}

void Channels::merge(const Channels& other) {
  if (rows == 0) {
    *this = other;
    return;
  }
  rows += other.rows;
  for (size_t i = 0; i < other.peaks.size(); ++i) {
    if (std::isnan(other.peaks[i]) || other.peaks[i] > peaks[i]) peaks[i] = other.peaks[i];
    highs[i] = std::max(highs[i], other.highs[i]);
    lows[i] = std::min(lows[i], other.lows[i]);
    values[i] += other.values[i];
    magnitudes[i] += other.magnitudes[i];
    squares[i] += other.squares[i];
  }
}

void Channels::subtract(std::span<const float> shifts) {
  for (size_t i = 0; i < peaks.size(); ++i) {
    const double total = shifts[i] * static_cast<double>(rows);
    const double left = std::max(squares[i] + (shifts[i] * (total - (2 * values[i]))), 0.0);
    if (squares[i] > 0) magnitudes[i] *= std::sqrt(left / squares[i]);
    squares[i] = left;
    values[i] -= total;
    highs[i] -= shifts[i];
    lows[i] -= shifts[i];
    peaks[i] = std::max(highs[i], -lows[i]);
  }
}

float Channels::peak(std::span<const float> divisors) const {
  float top = 0;
  for (size_t i = 0; i < peaks.size(); ++i) {
    if (std::isnan(peaks[i])) return peaks[i];
    top = std::max(top, divisors.empty() ? peaks[i] : peaks[i] / divisors[i]);
  }
  return top;
}

void BlockGram::add(ConstMatrix batch) {
  sums.resize(batch.cols * block);
  add_block_grams(batch, {sums.data(), batch.cols, block});
}

void BlockGram::merge(const BlockGram& other) {
  sums.resize(std::max(sums.size(), other.sums.size()));
  add_into(other.view(), {sums.data(), other.view().rows, other.block});
}

void BlockGram::divide_columns(std::span<const float> divisors) {
  if (!sums.empty()) divide_block_grams(divisors, {sums.data(), std::ssize(divisors), block});
}

float scale_for(float peak, float top) {
  // Engines take a scale's reciprocal and multiply it by block scales, and neither may leave F32's normal range.
  constexpr float kSmallestScale = 0x1p-100F;
  return peak > 0 ? std::max(peak / top, kSmallestScale) : 1;
}

}  // namespace tare
