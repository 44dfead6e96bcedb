// What a real run of `quantize` and a dry one share.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "jobs/setup.h"
#include "layouts/checkpoint.h"
#include "layouts/layout.h"
#include "tare/tare.h"

namespace tare {

// The options, checked as far as they can be without a model.
struct QuantizeRequest {
  explicit QuantizeRequest(const QuantizeOptions& options);

  // A model that is not run need not be of a known family.
  Unknown unknown() const { return text ? Unknown::kRefuse : Unknown::kInfer; }

  Recipe recipe;
  const Layout& layout;
  int64_t shard_bytes;
  std::optional<TextOptions> text;  // To calibrate on.
};

struct PlannedOutput {
  PlannedOutput(const QuantizeRequest& request, const Checkpoint& checkpoint);

  int64_t total_bytes() const;

  const Checkpoint& source;
  const Layout& layout;
  Plan plan;
  std::vector<Shard> shards;
  std::vector<std::string> warnings;
};

}  // namespace tare
