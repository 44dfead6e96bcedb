#pragma once

#include <array>
#include <vector>

#include "formats/layer_result.h"
#include "io/shard_writer.h"
#include "layouts/layout.h"

namespace tare {

// Of a linear that the plan quantizes.
std::vector<Part> written_parts(const Layout& layout, const Plan& plan, const MatrixSpec& matrix);
// Every tensor of the output, in the order in which they are split into shards.
std::vector<TensorInfo> output_tensors(const Layout& layout, const Plan& plan);

// config.json, made from the source's, and any file of the layout's own.
std::vector<ConfigFile> config_files(const Layout& layout, const Plan& plan, Json source_config);

// The most that a LayoutWriter holds beside a band, in bytes.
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
  std::array<Buffer, 3> upright_;  // By Content: the grids that are to be turned once they are whole.
  Buffer words_;
  Buffer spare_;
};

}  // namespace tare
