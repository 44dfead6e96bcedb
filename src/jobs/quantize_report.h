#pragma once

#include <optional>
#include <string>
#include <vector>

#include "layouts/checkpoint.h"
#include "layouts/layout.h"
#include "pipeline/quantizer.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

struct QuantizeOutcome {
  std::string output;
  const Checkpoint& source;
  const Plan& plan;
  const Layout& layout;
  const std::vector<Shard>& shards;
  std::vector<std::string> warnings;
  std::vector<std::string> copied_files;
  std::vector<std::string> skipped_files;
  std::optional<Windows> calibration;
  std::vector<LayerError> errors;
};

Report report_on(const QuantizeOutcome& outcome);

}  // namespace tare
