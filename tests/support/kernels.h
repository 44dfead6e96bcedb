// For tests of the kernels: each SIMD target in turn, and seeded matrices.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <random>
#include <vector>

#include "base/matrix.h"

namespace tare {

template <class Body>
void on_each_target(const Body& body) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
}

inline std::vector<float> normal_values(int64_t count, unsigned seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count);
  for (float& value : values) value = normal(random) * deviation;
  return values;
}

// A random matrix with NaN between its rows, which spoils a result that reads it and shows a write past a row's end.
class Strided {
 public:
  Strided(int64_t rows, int64_t cols, unsigned seed, float deviation = 1)
      : rows_(rows), cols_(cols), values_(normal_values(rows * (cols + kGap), seed, deviation)) {
    for (int64_t row = 0; row < rows; ++row) std::fill_n(view().row(row) + cols, kGap, NAN);
  }

  Matrix view() { return {values_.data(), rows_, cols_, cols_ + kGap}; }
  double operator()(int64_t row, int64_t col) const { return values_[(row * (cols_ + kGap)) + col]; }

  // Each value is within tolerance x (1 + its magnitude) of expected(row, col), and the gaps are untouched.
  template <class Expected>
  testing::AssertionResult matches(const Expected& expected, double tolerance) const {
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t col = 0; col < cols_ + kGap; ++col) {
        const double found = (*this)(row, col);
        const double wanted = col < cols_ ? expected(row, col) : NAN;
        if (std::isnan(wanted) ? std::isnan(found) : std::abs(found - wanted) <= tolerance * (1 + std::abs(wanted))) {
          continue;
        }
        return testing::AssertionFailure() << "[" << row << ", " << col << "] of [" << rows_ << ", " << cols_ << "] is "
                                           << found << ", not " << wanted;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  static constexpr int64_t kGap = 3;

  int64_t rows_;
  int64_t cols_;
  std::vector<float> values_;
};

}  // namespace tare
