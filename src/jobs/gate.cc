#include "jobs/gate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ranges>
#include <thread>

#include "base/named.h"
#include "base/strings.h"
#include "hub/cache.h"
#include "jobs/description.h"
#include "report/summary.h"

namespace tare {
namespace {

double room_left(const Gate& gate, double score) {
  return gate.higher_is_better ? score - gate.threshold : gate.threshold - score;
}

void set_by_hand(ReferenceSpec& spec, const std::vector<std::string>& settings) {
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

ReferenceSpec spec_of(const EvaluateOptions& options, const RunnableModel& model, std::vector<std::string> extras) {
  ReferenceSpec spec;
  if (!model.checkpoint.declarations.empty()) spec.set("quant_algo", quant_algo_of(model.checkpoint.declarations[0]));
  if (model.cache != nullptr) spec.set("kv_cache_quant_algo", model.cache->name);
  if (const NamedDrafter* drafter = find_named(kDrafters, options.decoding.speculate))
    spec.set("spec_dec_algo", drafter->name);
  const Sampling sampling = sampling_of(options.decoding, 0);
  if (sampling.temperature > 0) extras.push_back(fmt::format("temperature={}", sampling.temperature));
  if (sampling.temperature > 0 && sampling.top_p < 1) extras.push_back(fmt::format("top_p={}", sampling.top_p));
  if (options.decoding.attention_window > 0)
    extras.push_back(fmt::format("max_attention_window_size={}", options.decoding.attention_window));
  spec.set("extra_acc_spec", fmt::format("{}", fmt::join(extras, ",")));
  set_by_hand(spec, options.reference_spec);
  return spec;
}

// A folder goes by its own name, or in the hub's cache by its repository's.
std::string name_of(const std::string& model) {
  if (!is_folder(model)) return model;
  const Path folder = real_path(model);
  return repository_of(folder).value_or(folder.filename());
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

// The file is replaced by each writer, so the lock counts only if it is still on the file of that name.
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

// A loss that equals its limit is within it, however the two were rounded.
bool Gate::admits(double score) const { return room_left(*this, score) >= -1e-12; }

Gate loss_gate(double max_loss, double reference, bool higher_is_better, std::string origin) {
  return {"max_loss", reference, reference + (higher_is_better ? -max_loss : max_loss), higher_is_better,
          std::move(origin)};
}

Gate text_gate(double max_loss, bool is_kl, const Metrics& metrics) {
  constexpr int64_t kFewestPositions = 100;  // Losses have long tails, which fewer would not show.
  expect(metrics.comparison.has_value());
  const Comparison& comparison = *metrics.comparison;
  Gate gate = loss_gate(max_loss, is_kl ? 0 : comparison.source_perplexity.mean, false, "the source has");
  const double most = is_kl ? comparison.most_kl : comparison.most_perplexity;
  if (metrics.positions < kFewestPositions) {
    gate.doubt = fmt::format("{} scored tokens are too few to show a loss; give --data, --samples and --length for {}",
                             metrics.positions, kFewestPositions);
  } else if (gate.admits(is_kl ? comparison.kl.mean : metrics.perplexity.mean) && !gate.admits(most)) {
    gate.doubt =
        fmt::format("the 95% interval reaches {:.5g}, so it is too wide for --max-loss; raise --samples", most);
  }
  return gate;
}

void apply_gates(const std::vector<Gate>& gates, double score, Json& json, Report& report) {
  if (gates.empty()) return;
  JsonArray listed;
  Json first_reason;
  for (const Gate& gate : gates) {
    const bool passed = gate.passes(score);
    report.passed &= passed;
    const std::string demand = fmt::format("it needs at {} {:.5g}; {} {:.5g}", gate.higher_is_better ? "least" : "most",
                                           gate.threshold, gate.origin, gate.reference);
    const std::string& reason = gate.doubt.empty() ? demand : gate.doubt;
    if (!passed && first_reason.is_null()) first_reason = reason;
    listed.emplace_back(JsonObject{{"kind", gate.kind},
                                   {"reference", gate.reference},
                                   {"threshold", gate.threshold},
                                   {"passed", passed},
                                   {"reason", passed ? Json() : Json(reason)}});
    report.summary += summary_line(passed ? "passed" : "FAILED", demand);
    if (!gate.doubt.empty()) report.summary += summary_line("", gate.doubt);
  }
  const Gate& tightest = *std::ranges::min_element(gates, {}, [&](const Gate& gate) { return room_left(gate, score); });
  json["reference"] = tightest.reference;
  json["threshold"] = tightest.threshold;
  json["passed"] = report.passed;
  json["reason"] = std::move(first_reason);
  json["gates"] = std::move(listed);
}

void ReferenceCheck::check_options(const EvaluateOptions& options) {
  ReferenceSpec spec;
  set_by_hand(spec, options.reference_spec);
  if (!options.references.empty()) {
    if (!options.record || path_exists(options.references)) read_references(options.references);
  } else if (options.record || !options.reference_model.empty() || !options.reference_spec.empty()) {
    throw Error({.place = "--references",
                 .cause = "--record, --reference-model and --reference-spec need it",
                 .remedy = "name the table's file"});
  }
}

void ReferenceCheck::choose_key(const EvaluateOptions& options, const ReferenceTable& table,
                                const Checkpoint& checkpoint) {
  key_ = options.reference_model;
  if (key_.empty()) {
    key_ = name_of(options.against.empty() ? options.model : options.against);
    const auto* saved = checkpoint.config["_name_or_path"].json().get_ptr<const std::string*>();
    for (const std::string& name : {name_of(options.model), key_, saved != nullptr ? *saved : key_}) {
      const ReferenceModel* guessed = table.guess(name);
      if (guessed == nullptr) continue;
      key_ = guessed->key;
      return;
    }
  }
  if (options.record || table.find(key_) != nullptr) return;
  throw Error({.file = table.file,
               .cause = fmt::format("it has no model \"{}\"; the nearest: {}", key_,
                                    table.models.empty() ? "none" : comma_list(table.keys_like(key_))),
               .remedy = "give the key with --reference-model, or add it with --record"});
}

ReferenceCheck::ReferenceCheck(const EvaluateOptions& options, const RunnableModel& model,
                               std::vector<std::string> extras, std::vector<std::string>& warnings)
    : path_(real_path(options.references)), spec_(spec_of(options, model, std::move(extras))) {
  const ReferenceTable table =
      path_exists(path_) ? read_references(options.references) : ReferenceTable{options.references};
  choose_key(options, table, model.checkpoint);
  if (const ReferenceModel* listed = table.find(key_)) {
    ReferenceSpec respelled = spec_;  // Later tables have this name too.
    if (!options.decoding.draft.empty() && spec_.values[ReferenceSpec::kSpeculation] == "Eagle")
      respelled.set("spec_dec_algo", "Eagle3");
    for (const ReferenceSpec& spec : {spec_, respelled}) {
      const auto found =
          std::ranges::find(listed->rows, 0, [&](const ReferenceRow& row) { return row.spec.differences(spec); });
      if (!row_ && found != listed->rows.end()) row_ = *found;
    }
    if (!row_ && !options.record) refuse_missing_row(table, *listed, spec_);
  }
  const std::string task = lower_case(options.task);
  if (row_ && !row_->task.empty() && row_->task != task) {
    throw Error({.file = table.file,
                 .place = key_,
                 .cause = fmt::format("its row is for {}, not {}", row_->task, task),
                 .remedy = "keep a table for each task"});
  }
  if (lower_case(path_.filename().native()).find(task == "mmlu" ? "gsm8k" : "mmlu") != std::string::npos) {
    warnings.push_back(fmt::format("by its name, {} is not a table for {}", table.file, task));
  }
  if (row_) spec_ = row_->spec;
  if (!options.record) return;
  if (row_)
    warnings.emplace_back(
        "the table has such a row already; the new one comes after it, so that one stays the reference");
  JsonObject trial = fields();
  trial.emplace_back("accuracy", 0);
  with_reference_row(options.references, key_, trial);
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

std::string ReferenceCheck::origin() const { return fmt::format("{} [{}]", key_, spec_.describe()); }

Json ReferenceCheck::to_json() const {
  Json row = JsonObject{{"model", key_}};
  row.update(fields());
  return row;
}

void ReferenceCheck::record(double score, int64_t samples, JsonObject provenance) const {
  JsonObject row = fields();
  row.emplace_back("accuracy", score);
  row.emplace_back("num_samples", samples);
  row.emplace_back("provenance", std::move(provenance));
  const File lock = lock_table(path_);
  replace_file(path_, with_reference_row(path_, key_, row));
}

}  // namespace tare
