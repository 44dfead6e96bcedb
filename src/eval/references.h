// TensorRT-LLM's tables of reference accuracy: for each model's key, a list of rows.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/field.h"

namespace tare {

// The five fields that select a row. An absent one is empty, and is no wildcard.
struct ReferenceSpec {
  static constexpr std::array<std::string_view, 5> kFields{"dtype", "quant_algo", "kv_cache_quant_algo",
                                                           "spec_dec_algo", "extra_acc_spec"};
  static constexpr size_t kSpeculation = 3;
  std::array<std::string, 5> values;

  // Returns false if there is no such field. The values "null" and "none", and "auto" for dtype, clear the field.
  bool set(std::string_view field, std::string_view value);
  int differences(const ReferenceSpec& other) const;
  std::string describe() const;
};

struct ReferenceRow {
  ReferenceSpec spec;
  double accuracy = 0;
  double alpha = 0.05;
  double beta = 0.2;
  double sigma = 50;
  int64_t samples = 0;  // Zero stands for the task's usual number.
  bool higher_is_better = true;
  std::optional<double> threshold;  // This replaces the threshold that the hypothesis test would give.
  std::string task;                 // This is set if the row's provenance names a task.
};

struct ReferenceModel {
  std::string key;
  std::vector<ReferenceRow> rows;
};

struct ReferenceTable {
  std::string file;
  std::vector<ReferenceModel> models;

  int64_t row_count() const;
  const ReferenceModel* find(std::string_view key) const;
  // Returns the model that a hub name or a folder's name stands for, ignoring a suffix such as -FP8. It is null unless
  // exactly one model matches.
  const ReferenceModel* guess(std::string_view name) const;
  std::vector<std::string> keys_like(std::string_view name) const;
};

inline constexpr int64_t kMaxReferenceBytes = 16 * kMiB;

// Parses the YAML, which may have lost its line breaks in a paste. A file with only comments has no models.
ReferenceTable parse_references(const std::string& text, const std::string& file);
ReferenceTable read_references(const Path& path);
bool looks_like_references(std::string_view text);

// Restores a pasted table's line breaks, and keeps its comments. Any other text is returned as it is.
std::string unflatten_references(const std::string& text, const std::string& file);

// Returns the file's text with a row added after the model's others. It throws if the file's layout does not allow
// that.
std::string with_reference_row(const Path& path, const std::string& key, const JsonObject& row);

}  // namespace tare
