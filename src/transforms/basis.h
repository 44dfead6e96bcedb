// What the transforms have made of a linear's inputs and outputs. A LoRA adapter of the source needs the same changes.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/matrix.h"

namespace tare {

// Each side's changes apply in the order of its members. An empty vector, or a size of 0, changes nothing.
struct LinearBasis {
  // Runs of `size` rows are mixed by a Hadamard matrix, within heads that start every `stride` rows from `first` on.
  struct HeadRotation {
    int64_t size = 0;
    int64_t first = 0;
    int64_t head_size = 0;
    int64_t stride = 0;

    bool operator==(const HeadRotation&) const = default;
  };

  int64_t inputs = 0;
  int64_t input_rotation = 0;         // Runs of this many inputs are mixed by a Hadamard matrix.
  std::vector<float> input_shifts;    // These are subtracted.
  std::vector<float> input_divisors;  // A pre_quant_scale is not among these, since it acts inside the linear.

  int64_t outputs = 0;
  HeadRotation output_rotation;
  std::vector<float> output_factors;

  bool operator==(const LinearBasis&) const = default;
  bool is_unchanged() const { return *this == LinearBasis{.inputs = inputs, .outputs = outputs}; }

  // Changes, in place, a matrix with a column for each input. Returns what the shifts take from each row's product.
  std::vector<float> change_columns(Matrix values) const;
  // Changes, in place, a matrix with a row for each output.
  void change_rows(Matrix values) const;
};

using Bases = std::map<std::string, LinearBasis>;  // The key is the module.

}  // namespace tare
