#include "eval/gates/reference_check.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <ranges>
#include <thread>

#include "base/error.h"
#include "base/strings.h"

namespace tare {
namespace {

std::string choose_key(const ReferenceQuery& query, const ReferenceTable& table) {
  for (const std::string& name : query.model_names) {
    if (const ReferenceModel* guessed = table.guess(name)) return guessed->key;
  }
  if (query.records || table.find(query.key) != nullptr) return query.key;
  throw Error({.file = table.file,
               .cause = fmt::format(
                   "it has no model \"{}\"; {}", query.key,
                   table.models.empty() ? "it is empty" : "the nearest: " + comma_list(table.keys_like(query.key))),
               .remedy = "give the key with --reference-model, or add it with --record"});
}

std::optional<ReferenceRow> find_row(const ReferenceModel& model, const ReferenceQuery& query) {
  ReferenceSpec respelled = query.spec;
  if (query.has_eagle3_head && respelled.values[ReferenceSpec::kSpeculation] == "Eagle")
    respelled.set("spec_dec_algo", "Eagle3");
  for (const ReferenceSpec& spec : {query.spec, respelled}) {
    const auto found =
        std::ranges::find(model.rows, 0, [&](const ReferenceRow& row) { return row.spec.differences(spec); });
    if (found != model.rows.end()) return *found;
  }
  return std::nullopt;
}

[[noreturn]] void refuse_missing_row(const ReferenceTable& table, const ReferenceModel& model,
                                     const ReferenceSpec& spec) {
  std::vector<ReferenceRow> rows = model.rows;
  std::ranges::stable_sort(rows, {}, [&](const ReferenceRow& row) { return row.spec.differences(spec); });
  std::vector<std::string> near;
  for (const ReferenceRow& row : rows | std::views::take(4))
    near.push_back(fmt::format("[{}] {}", row.spec.describe(), row.accuracy));
  throw Error(
      {.file = table.file,
       .place = model.key,
       .cause = fmt::format("it has no row for [{}]; the nearest: {}", spec.describe(),
                            near.empty() ? "none" : comma_list(near)),
       .remedy =
           "run under a row's conditions, choose one with --reference-spec FIELD=VALUE, or add one with --record"});
}

// Each writer replaces the file, so a lock counts only if the locked file still has that name.
File lock_table(const Path& path) {
  while (true) {
    File file = File::open_or_create(path);
    if (file.try_lock() && File::open(path).change_time() == file.change_time() &&
        File::open(path).size() == file.size())
      return file;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

void override_spec(ReferenceSpec& spec, const std::vector<std::string>& settings) {
  for (const std::string& setting : settings) {
    const size_t equals = setting.find('=');
    if (equals != std::string::npos &&
        spec.set(trim(std::string_view(setting).substr(0, equals)), trim(std::string_view(setting).substr(equals + 1))))
      continue;
    throw Error({.place = "--reference-spec",
                 .cause = fmt::format("\"{}\" sets none of a row's fields", setting),
                 .remedy = fmt::format("write FIELD=VALUE, with one of {}", fmt::join(ReferenceSpec::kFields, ", "))});
  }
}

ReferenceCheck::ReferenceCheck(const ReferenceQuery& query, std::vector<std::string>& warnings)
    : path_(real_path(query.table)), spec_(query.spec) {
  const ReferenceTable table = path_exists(path_) ? read_references(query.table) : ReferenceTable{query.table};
  key_ = choose_key(query, table);
  if (const ReferenceModel* model = table.find(key_)) {
    row_ = find_row(*model, query);
    if (!row_ && !query.records) refuse_missing_row(table, *model, spec_);
  }
  if (row_ && !row_->task.empty() && row_->task != query.task) {
    throw Error({.file = table.file,
                 .place = key_,
                 .cause = fmt::format("its row is for {}, not {}", row_->task, query.task),
                 .remedy = "keep a table for each task"});
  }
  if (lower_case(path_.filename().native()).find(query.task == "mmlu" ? "gsm8k" : "mmlu") != std::string::npos) {
    warnings.push_back(fmt::format("by its name, {} is not a table for {}", table.file, query.task));
  }
  if (row_) spec_ = row_->spec;
  if (!query.records) return;
  if (row_)
    warnings.emplace_back(
        "the table has such a row already; the new one is added after it, so the old one stays the reference");
  // A dry run of record() shows that the table takes a row, and that it and its folder can be written.
  JsonObject trial = fields();
  trial.emplace_back("accuracy", 0);
  with_reference_row(query.table, key_, trial);
  File::temporary(path_.parent_path());
  if (path_exists(path_)) File::open_or_create(path_);
}

JsonObject ReferenceCheck::fields() const {
  JsonObject set;
  for (size_t field = 0; field < spec_.values.size(); ++field) {
    if (!spec_.values[field].empty()) set.emplace_back(ReferenceSpec::kFields[field], spec_.values[field]);
  }
  return set;
}

std::string ReferenceCheck::row_name() const { return fmt::format("{} [{}]", key_, spec_.describe()); }

Json ReferenceCheck::to_json() const {
  Json row = JsonObject{{"model", key_}};
  row.update(fields());
  return row;
}

void ReferenceCheck::record(double accuracy, int64_t num_samples, JsonObject provenance) const {
  JsonObject row = fields();
  row.emplace_back("accuracy", accuracy);
  row.emplace_back("num_samples", num_samples);
  row.emplace_back("provenance", std::move(provenance));
  const File lock = lock_table(path_);
  replace_file(path_, with_reference_row(path_, key_, row));
}

}  // namespace tare
