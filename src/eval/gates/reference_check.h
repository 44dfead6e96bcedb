// Finds the row of a --references table that a run is gated against, and records new rows.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/references.h"

namespace tare {

// Applies --reference-spec's settings, each FIELD=VALUE.
void override_spec(ReferenceSpec& spec, const std::vector<std::string>& settings);

struct ReferenceQuery {
  std::string table;
  std::string task;
  std::vector<std::string> model_names;  // The model's key is guessed from the first of these that the table knows.
  std::string key;                       // This is the key if there is no guess.
  ReferenceSpec spec;
  bool has_eagle3_head;  // Tables call that speculation either Eagle or Eagle3.
  bool records;
};

class ReferenceCheck {
 public:
  // Raises every error that the table can cause, those of recording included, so that they come before the run.
  ReferenceCheck(const ReferenceQuery& query, std::vector<std::string>& warnings);

  // The row can be missing only if a new one is to be recorded.
  const std::optional<ReferenceRow>& row() const { return row_; }
  std::string row_name() const;
  Json to_json() const;

  void record(double accuracy, int64_t num_samples, JsonObject provenance) const;

 private:
  JsonObject fields() const;

  Path path_;
  std::string key_;
  ReferenceSpec spec_;
  std::optional<ReferenceRow> row_;
};

}  // namespace tare
