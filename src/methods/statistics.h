// Running statistics of activations or weights. Each takes batches of rows, and can be merged with another.
#pragma once

#include <vector>

#include "base/matrix.h"

namespace tare {

// The largest magnitude in the rows seen so far. Once a value is not finite, neither is this.
class Peak {
 public:
  void add(ConstMatrix rows);
  void merge(const Peak& other);
  float value() const { return value_; }

 private:
  float value_ = 0;
};

// Statistics for each column of the rows seen so far. The vectors are empty until a row has been added.
struct Channels {
  int64_t rows = 0;
  std::vector<float> peaks;
  std::vector<float> highs;
  std::vector<float> lows;
  std::vector<double> values;  // This and the next two are sums over the rows.
  std::vector<double> magnitudes;
  std::vector<double> squares;

  void add(ConstMatrix batch);
  void merge(const Channels& other);
  // Updates the statistics as if `shifts` had been subtracted from each row. The magnitudes become estimates.
  void subtract(std::span<const float> shifts);
  // Returns the largest magnitude after dividing each column by any divisor. It is not finite if a value was not.
  float peak(std::span<const float> divisors) const;
};

// The diagonal blocks of the Gram matrix X^T X of the rows seen so far, stacked as [columns, block].
struct BlockGram {
  int64_t block = 0;
  std::vector<float> sums;

  void add(ConstMatrix batch);
  void merge(const BlockGram& other);
  void divide_columns(std::span<const float> divisors);
  ConstMatrix view() const { return {sums.data(), sums.empty() ? 0 : std::ssize(sums) / block, block}; }
};

// Returns the tensor scale that puts `peak` at `top`, or 1 where everything is zero.
float scale_for(float peak, float top);

}  // namespace tare
