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

// Per column of the rows seen so far. The lists are empty until there is one.
struct Channels {
  int64_t rows = 0;
  std::vector<float> peaks;
  std::vector<float> highs;
  std::vector<float> lows;
  std::vector<double> values;  // Sums, from here on.
  std::vector<double> magnitudes;
  std::vector<double> squares;

  void add(ConstMatrix batch);
  void merge(const Channels& other);
  // Column i becomes what column order[i] was.
  void reorder(std::span<const int64_t> order);
  // As if these had been taken from each row. The magnitudes become estimates.
  void subtract(std::span<const float> shifts);
  // Of the columns, each divided by its divisor, if there are any. Not finite if a value was not.
  float peak(std::span<const float> divisors) const;
};

// The blocks on the diagonal of the sum of each row's product with itself: [columns, block].
struct BlockGram {
  int64_t block = 0;
  std::vector<float> sums;

  void add(ConstMatrix batch);
  void merge(const BlockGram& other);
  void divide_columns(std::span<const float> divisors);
  ConstMatrix of_block(int64_t index) const { return {&sums[index * block * block], block, block}; }
};

// The tensor scale that puts `peak` at `top`, or 1 where everything is zero.
float scale_for(float peak, float top);

}  // namespace tare
