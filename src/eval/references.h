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

  // False if there is no such field. "auto" for dtype, and "null" or "none", make it absent.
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
  int64_t samples = 0;  // 0 for the task's usual number.
  bool higher_is_better = true;
  std::optional<double> threshold;  // Stands in for the test's.
  std::string task;                 // If its provenance says.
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
  // The model that a hub name or a folder's name stands for, with any format's name after it. Null unless it is clear.
  const ReferenceModel* guess(std::string_view name) const;
  std::vector<std::string> keys_like(std::string_view name) const;
};

inline constexpr int64_t kMaxReferenceBytes = 16 * kMiB;

// It is YAML, which may have lost its line breaks in a paste. A file of comments alone has no models.
ReferenceTable parse_references(const std::string& text, const std::string& file);
ReferenceTable read_references(const Path& path);
bool looks_like_references(std::string_view text);

// As YAML again, with its comments. Other text comes back as it is.
std::string unflatten_references(const std::string& text, const std::string& file);

// The file's text with a row added after the model's others. An Error if the file's style does not allow that.
std::string with_reference_row(const Path& path, const std::string& key, const JsonObject& row);

}  // namespace tare
