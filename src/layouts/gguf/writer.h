// Stores a job's results in the slots of a GGUF output.
#pragma once

#include <span>
#include <vector>

#include "formats/layer_result.h"
#include "layouts/gguf/output.h"

namespace tare {

// The bytes of a tensor that stays floats must come in order, and before those of the next.
class GgufWriter {
 public:
  GgufWriter(const GgufOutput& output, ShardWriter& shards) : output_(output), shards_(shards) {}

  void write_constants();
  void write(const LayerResult& result);

 private:
  using Place = GgufOutput::Place;

  void write_codes(const LayerResult::Band& band);
  void take_floats(const LayerResult::Bytes& part);
  void write_floats(const Place& place, const TensorInfo& tensor, int64_t first_row, FloatRows values);
  // `stored` has the bytes of those rows of the source's tensor, in the place's type.
  void write_rows(const Place& place, Range rows, std::span<const std::byte> stored);

  const GgufOutput& output_;
  ShardWriter& shards_;
  std::vector<std::byte> waiting_;  // These floats do not make whole rows yet.
  Buffer upright_;
  Buffer wide_;
  Buffer stored_;
  Buffer gathered_;
};

}  // namespace tare
