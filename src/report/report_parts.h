// The parts that several commands' reports are made of.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "devices/device_choice.h"
#include "engines/claims.h"
#include "graph/config/config.h"
#include "io/json.h"

namespace tare {

// Builds a JSON report and its summary together.
class ReportParts {
 public:
  // Adds a key to the JSON, and a line to the summary unless `text` is empty.
  void add(std::string_view key, Json value, std::string_view label = "", std::string_view text = "");
  void add_counts(std::string_view key, std::string_view label, const std::map<std::string, int64_t>& counts);
  // Lists the fields of a build config that tare does not follow.
  void add_field_notes(const FieldNotes& notes);

  std::vector<std::string> warnings;

 protected:
  bool passed_ = true;
  Json json_ = JsonObject();
  std::string summary_;
};

struct StoredSize {
  int64_t weights = 0;
  int64_t bytes = 0;  // This includes every scale.

  double bits_per_weight() const { return 8 * static_cast<double>(bytes) / static_cast<double>(weights); }
};

using TextRow = std::vector<std::string>;
// Columns are aligned left, except that with `has_figures` all but the first and the last are aligned right.
std::string aligned_table(const std::vector<TextRow>& table, std::string_view indent, bool has_figures);

std::string bits_line(const StoredSize& all, const StoredSize& quantized, size_t quantized_layers);

// Says where a job ran, and why. It returns the summary's line.
std::string add_device(const DeviceChoice& device, Json& report);

// These give what reports say of the engines and the GPUs.
void add_claims(const Claims& claims, Json& report);
std::string claims_summary(const Claims& claims);

}  // namespace tare
