// Writes a plan's results as the tensors and config files that a layout lists.
#pragma once

#include <array>
#include <vector>

#include "formats/layer_result.h"
#include "io/shard_writer.h"
#include "layouts/layout.h"

namespace tare {

// Returns the parts that are written for a linear which the plan quantizes.
std::vector<Part> written_parts(const Layout& layout, const Plan& plan, const MatrixSpec& matrix);
// Lists every tensor of the output, in the order in which shards hold them.
std::vector<TensorInfo> output_tensors(const Layout& layout, const Plan& plan);

// Builds config.json from the source's, and any config file of the layout's own.
std::vector<ConfigFile> config_files(const Layout& layout, const Plan& plan, Json source_config);

// Returns the most bytes that a LayoutWriter holds beyond a band.
int64_t writing_memory(const Layout& layout, const Plan& plan);

// Stores results as the layout's parts. A matrix's bands must come in order, and before those of the next.
class LayoutWriter {
 public:
  LayoutWriter(const Layout& layout, const Plan& plan, ShardWriter& shards)
      : layout_(layout), plan_(plan), shards_(shards) {}

  void write(const LayerResult& result);

 private:
  void write_band(const LayerResult::Band& band);
  void write_grid(const Part& part, const LayerResult::Band& band, std::span<const std::byte> held, int held_bits);
  void write_floats(const Part& part, const std::vector<double>& values);
  void write_scales(const LayerResult::Scales& scales);

  const Layout& layout_;
  const Plan& plan_;
  ShardWriter& shards_;
  std::array<Buffer, 3> untransposed_;  // By Content: grids that are transposed once they are complete.
  Buffer words_;
  Buffer spare_;
};

}  // namespace tare
