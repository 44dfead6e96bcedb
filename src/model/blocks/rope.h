#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "base/matrix.h"
#include "io/field.h"

namespace tare {

// Rotary position embeddings. Copies share one table of angles.
class Rope {
 public:
  // Radians per position, for each pair of channels. Some kinds of scaling depend on the sequence's length.
  using Frequencies = std::function<std::vector<float>(int64_t length)>;

  Rope() = default;  // Turns nothing.
  Rope(Frequencies frequencies, double amplitude);

  // For models that turn neighbouring channels together. They are first moved apart, in queries and keys alike, which
  // changes no score.
  Rope with_adjacent_pairs() const;

  // `heads` holds tokens of one sequence, from `first_position` on. `reach` is its whole length.
  void apply(Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const;

 private:
  struct Table;
  std::shared_ptr<Table> table_;
  bool adjacent_pairs_ = false;
};

// The entry that names the kind of scaling, in whichever spelling the config has.
Field rope_parameters(const Field& config, std::string_view layer_type = "full_attention");

// From a config as transformers 4 or 5 saves it. `layer_type` chooses among parameters that are given per layer type.
Rope read_rope(const Field& config, int64_t head_size, std::string_view layer_type = "full_attention");
// From the given parameters, which may be missing. `usual_base` serves where they have no rope_theta.
Rope rope_from(const Field& config, int64_t head_size, const Field& parameters, const Field& usual_base);

}  // namespace tare
