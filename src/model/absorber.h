// Describes where a per-channel scale of a site's input can be folded into earlier weights, as SmoothQuant and AWQ do.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "formats/weight_source.h"

namespace tare {

// The weights that produce a site's input, if dividing them per channel has no other effect: a norm's gain, or rows of
// a linear. Sites that read the same input share one Absorber.
struct Absorber {
  std::string tensor;  // This names the gain, or the linear's weight.
  std::string bias;    // This is empty if there is no bias.
  float gain_offset = 0;

  std::optional<MatrixSpec> linear;
  int64_t first_row = 0;  // In a stack of experts, this counts within each expert.
  int64_t head_size = 1;
  int64_t head_stride = head_size;  // Each head starts this many rows after the one before.
  int64_t repeats = 1;              // Each head feeds this many heads of the input, as in grouped-query attention.
  float power = 1;                  // The rows are divided by this power of the divisor: 0.5 before a squared ReLU.
  std::string cache;                // This is the CacheSpec::values of any KV cache that the rows pass through.
  bool passes_shifts = false;       // What is added to the bias is added to every token's input, with no other effect.
  bool gated = false;               // Each channel is gated on the way, so channels can be scaled but not rotated.

  // Maps a channel of the input to the channel that produces it, before heads are repeated.
  int64_t source_of(int64_t channel) const {
    return (channel / head_size / repeats * head_size) + (channel % head_size);
  }
  int64_t row_of(int64_t channel) const {
    return first_row + (channel / head_size / repeats * head_stride) + (channel % head_size);
  }
};

using SharedAbsorber = std::shared_ptr<const Absorber>;

}  // namespace tare
