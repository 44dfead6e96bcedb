// Builds a JSON report and its summary together, for `build` and `inspect`.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "graph/config/config.h"
#include "io/json.h"

namespace tare {

class ReportParts {
 public:
  // Adds a key to the JSON, and a line to the summary unless `text` is empty.
  void add(std::string_view key, Json value, std::string_view label = "", std::string_view text = "");
  void add_counts(std::string_view key, std::string_view label, const std::map<std::string, int64_t>& counts);
  // Lists the fields of a build config that tare does not follow.
  void add_field_notes(const FieldNotes& notes);

 protected:
  Json json_ = JsonObject();
  std::string summary_;
};

struct StoredSize {
  int64_t weights = 0;
  int64_t bytes = 0;  // This includes every scale.

  double bits_per_weight() const { return 8 * static_cast<double>(bytes) / static_cast<double>(weights); }
};

std::string bits_line(const StoredSize& all, const StoredSize& quantized, size_t quantized_layers);

}  // namespace tare
