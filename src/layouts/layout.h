#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/layer_result.h"
#include "io/json.h"
#include "io/shard_writer.h"
#include "plan/plan.h"

namespace tare {

struct ConfigFile {
  std::string name;
  std::string text;
};

// A way to store a quantized model. It alone knows the names, the packing and the config files.
class Layout {
 public:
  virtual ~Layout() = default;

  virtual std::string_view name() const = 0;
  // Those that load this plan in this layout, given a family that they have.
  virtual std::vector<std::string> engines(const Plan& plan) const = 0;

  // In the order in which they are to be split into shards.
  virtual std::vector<TensorInfo> tensors(const Plan& plan) const = 0;
  virtual void write(const LayerResult& result, ShardWriter& writer) const = 0;
  // config.json, made from the source's, and any file of the layout's own.
  virtual std::vector<ConfigFile> config_files(const Plan& plan, Json source_config) const = 0;
};

}  // namespace tare
