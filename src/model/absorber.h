#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/weight_source.h"

namespace tare {

// What makes a site's input, if a divisor for each channel can be folded into it with no other effect: a norm's gain,
// or rows of a linear. Sites with one input have the same Absorber.
struct Absorber {
  std::string tensor;  // The gain, or the linear's weight.
  std::string bias;    // Empty for none.
  float gain_offset = 0;

  std::optional<MatrixSpec> linear;
  int64_t first_row = 0;  // Within each expert, for a stack.
  int64_t head_size = 1;
  int64_t head_stride = head_size;  // Rows from one head to the next.
  int64_t repeats = 1;              // The input's heads that come from each of them.
  float power = 1;                  // Of the divisor, which the rows take: 0.5 before a square.
  std::string cache;                // The CacheSpec::values that the rows pass through, if any.
  bool passes_shifts = false;       // What is added to its bias is added to every token's input, and nothing else.
  bool gated = false;               // Each channel meets a gate of its own on the way, so they cannot be mixed.

  // Counted among the channels that are made, before any are repeated.
  int64_t source_of(int64_t channel) const {
    return (channel / head_size / repeats * head_size) + (channel % head_size);
  }
  int64_t row_of(int64_t channel) const {
    return first_row + (channel / head_size / repeats * head_stride) + (channel % head_size);
  }
};

using SharedAbsorber = std::shared_ptr<const Absorber>;

}  // namespace tare
