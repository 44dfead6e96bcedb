#include "eval/references.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/strings.h"
#include "io/pasted_json.h"
#include "io/yaml.h"
#include "text/regex.h"

namespace tare {
namespace {

double number_within(const Field& field, double fallback, double least, double most, std::string_view expected) {
  const double value = field.number_or(fallback);
  if (!(value >= least && value <= most)) field.fail_type(expected);
  return value;
}

ReferenceRow read_row(const Field& fields) {
  constexpr double kLeastChance = 1e-12;
  ReferenceRow row;
  for (const std::string_view name : ReferenceSpec::kFields) {
    const Field field = fields[name];
    if (field.present())
      row.spec.set(name, field.json().is_number_integer() ? dump_json(field.json()) : field.string());
  }
  row.accuracy = number_within(fields["accuracy"], fields["accuracy"].number(), 0, 100, "from 0 to 100");
  row.alpha = number_within(fields["alpha"], row.alpha, kLeastChance, 0.5, "above 0 and at most 0.5");
  row.beta = number_within(fields["beta"], row.beta, kLeastChance, 0.5, "above 0 and at most 0.5");
  row.sigma = number_within(fields["sigma"], row.sigma, 0, 100, "from 0 to 100");
  row.samples = fields["num_samples"].count_or(0);
  row.higher_is_better = fields["higher_is_better"].boolean_or(true);
  if (fields["threshold"].present()) row.threshold = number_within(fields["threshold"], 0, 0, 100, "from 0 to 100");
  if (fields["provenance"].json().is_object()) row.task = fields["provenance"]["task"].string_or("");
  return row;
}

std::string leaf_name(std::string_view name) { return lower_case(name.substr(name.rfind('/') + 1)); }

// Returns the Dice similarity of the two names' letter pairs.
double likeness(const std::string& name, const std::string& other) {
  double shared = 0;
  for (size_t at = 0; at + 1 < name.size(); ++at) shared += other.find(name.substr(at, 2)) != std::string::npos ? 1 : 0;
  return 2 * shared / static_cast<double>(name.size() + other.size() + 1);
}

}  // namespace

bool ReferenceSpec::set(std::string_view field, std::string_view value) {
  const auto* found = std::ranges::find(kFields, field);
  if (found == kFields.end()) return false;
  const std::string word = lower_case(value);
  values[found - kFields.begin()] =
      word == "null" || word == "none" || (field == "dtype" && word == "auto") ? "" : value;
  return true;
}

int ReferenceSpec::differences(const ReferenceSpec& other) const {
  return std::inner_product(values.begin(), values.end(), other.values.begin(), 0, std::plus(), std::not_equal_to());
}

std::string ReferenceSpec::describe() const {
  std::string text;
  for (size_t field = 0; field < kFields.size(); ++field) {
    if (!values[field].empty()) text += fmt::format("{}{}={}", text.empty() ? "" : " ", kFields[field], values[field]);
  }
  return text.empty() ? "no field set" : text;
}

int64_t ReferenceTable::row_count() const {
  int64_t count = 0;
  for (const ReferenceModel& model : models) count += std::ssize(model.rows);
  return count;
}

const ReferenceModel* ReferenceTable::find(std::string_view key) const {
  const auto found = std::ranges::find(models, key, &ReferenceModel::key);
  return found != models.end() ? &*found : nullptr;
}

const ReferenceModel* ReferenceTable::guess(std::string_view name) const {
  static const Regex kFormat(
      R"(^(nvfp4|mxfp[48]|fp[48]|int[48]|w[48]a(4|8|16)|awq|gptq|kv|kvfp8|dynamic|quantized|block|scales|per|channel|token|sq|plugin|mixed|precision)$)");
  if (const ReferenceModel* exact = find(name)) return exact;
  for (std::string leaf = leaf_name(name);;) {
    auto alike = models | std::views::filter([&](const ReferenceModel& model) { return leaf_name(model.key) == leaf; });
    if (!alike.empty())
      return std::ranges::distance(alike) == 1 && !kFormat.matches(leaf) && leaf != "bf16" ? &alike.front() : nullptr;
    const size_t cut = leaf.find_last_of("-_.");
    if (cut == std::string::npos || !std::ranges::all_of(leaf, [](char c) { return c > 0; }) ||
        !kFormat.matches(leaf.substr(cut + 1)))
      return nullptr;
    leaf.erase(cut);
  }
}

std::vector<std::string> ReferenceTable::keys_like(std::string_view name) const {
  const std::string leaf = leaf_name(name).substr(0, 100);
  const auto rank = [&](const ReferenceModel& model) {
    return std::pair(-likeness(leaf, leaf_name(model.key)), model.key);
  };
  auto ranked = mapped(models, rank);
  std::ranges::sort(ranked);
  const auto keys = ranked | std::views::take(3) | std::views::values;
  return {keys.begin(), keys.end()};
}

bool looks_like_references(std::string_view text) {
  static const Regex kRow(R"(^[^#"\n]*[\s{,-]accuracy:\s)");
  return kRow.matches(text) || (text.starts_with('#') && text.find(" - accuracy: ") != std::string_view::npos);
}

ReferenceTable parse_references(const std::string& text, const std::string& file) {
  const std::string yaml = unflatten_references(without_fences(text), file);
  ReferenceTable table{file};
  if (std::ranges::all_of(split(yaml, '\n'),
                          [](std::string_view line) { return trim(line).empty() || trim(line)[0] == '#'; }))
    return table;
  for (const auto& [key, rows] : parse_yaml(yaml, file).members()) {
    ReferenceModel& model = table.models.emplace_back(key);
    if (rows.present()) model.rows = mapped(rows.items(), read_row);
  }
  return table;
}

ReferenceTable read_references(const Path& path) {
  return parse_references(read_pasted_text(path, kMaxReferenceBytes), path);
}

}  // namespace tare
