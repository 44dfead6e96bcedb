// Rotary position embeddings (Su et al. 2021, arXiv:2104.09864).
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "io/field.h"
#include "model/block_api.h"

namespace tare {

class EmbeddedSample;
class RopeTable;

class Rope {
 public:
  // Gives the radians per position of each pair of channels. Some kinds of scaling depend on the sequence's length.
  using Frequencies = std::function<std::vector<float>(int64_t length)>;

  // These are the settings that the frequencies came from, for a file format that stores those instead.
  struct Origin {
    double base = 0;
    double trained_context = 0;  // Only YaRN and LongRoPE give this.
    double yarn_factor = 0;      // This is 0 unless the scaling is YaRN.
  };

  Rope() = default;  // This rotates nothing.
  Rope(Frequencies frequencies, double amplitude, const Origin& origin);

  std::vector<float> frequencies(int64_t length) const;  // There are none if it rotates nothing.
  double amplitude() const { return amplitude_; }
  const Origin& origin() const { return origin_; }
  bool has_adjacent_pairs() const { return adjacent_pairs_; }
  std::vector<int> axes() const { return axes_ ? *axes_ : std::vector<int>(); }

  // Returns the RoPE of a model that rotates neighbouring channels together. They are first moved apart, in queries and
  // keys alike, which changes no score.
  Rope with_adjacent_pairs() const;

  // Returns the RoPE in which each pair follows the given axis of a position (M-RoPE; Wang et al. 2024,
  // arXiv:2409.12191). Only an EmbeddedSample has positions whose axes differ.
  Rope with_axes(std::vector<int> axes) const;

  // `heads` holds tokens of one sequence, from `first_position` on. `reach` is its whole length.
  void apply(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const;
  void apply(Pass& pass, const Batch& batch, Matrix heads, int64_t head_size) const;
  // The rows are `step` positions apart.
  void apply_at_steps(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t step,
                      int64_t reach) const;
  // Rotates by the opposite angles, and puts any pairs that were moved apart side by side again.
  void undo(Pass& pass, Matrix heads, int64_t head_size, int64_t first_position, int64_t reach) const;

 private:
  const RopeTable& table_for(Pass& pass, Range positions, int64_t reach) const;
  void rotate(Matrix heads, int64_t head_size, ConstMatrix cosines, ConstMatrix sines) const;
  void apply_at_own_positions(Pass& pass, const EmbeddedSample& sample, Matrix heads, int64_t head_size) const;

  std::shared_ptr<const Frequencies> frequencies_;  // Copies share it, and its address names their table in a Pass.
  double amplitude_ = 1;
  Origin origin_;
  bool adjacent_pairs_ = false;
  std::shared_ptr<const std::vector<int>> axes_;
};

// It multiplies the queries at each position, and may be empty.
using QueryGain = std::function<float(int64_t position)>;
void apply_query_gain(Pass& pass, const Batch& batch, const QueryGain& gain, Matrix queries);

// Returns the config's entry that names the kind of scaling, in whichever spelling it has.
Field rope_parameters(const Field& config, std::string_view layer_type = "full_attention");

// Reads a config as transformers 4 or 5 saves it. `layer_type` chooses among parameters that are given per layer type.
Rope read_rope(const Field& config, int64_t head_size, std::string_view layer_type = "full_attention");
// Reads the given parameters, which may be missing. `usual_base` serves where they have no rope_theta.
Rope rope_from(const Field& config, int64_t head_size, const Field& parameters, const Field& usual_base);

}  // namespace tare
