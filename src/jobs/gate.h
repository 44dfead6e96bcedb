#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "eval/references.h"
#include "jobs/running.h"

namespace tare {

struct Gate {
  std::string kind;
  double reference;
  double threshold;
  bool higher_is_better;
  std::string origin;  // Of the reference, in words.
  std::string doubt;   // Why the data cannot show what is asked, and what to do; empty if it can.

  bool admits(double score) const;
  bool passes(double score) const { return admits(score) && doubt.empty(); }
};

// The score may be worse than the reference by this much.
Gate loss_gate(double max_loss, double reference, bool higher_is_better, std::string origin);

// --max-loss for KL or perplexity, from metrics that compare two models.
Gate text_gate(double max_loss, bool is_kl, const Metrics& metrics);

// Adds the gates' verdicts. The top-level keys are those of the gate with the least room.
void apply_gates(const std::vector<Gate>& gates, double score, Json& json, Report& report);

// --references and the options that go with it. Whatever can go wrong is found before the run.
class ReferenceCheck {
 public:
  static void check_options(const EvaluateOptions& options);

  // `extras` is what sets the protocol apart from the usual, for extra_acc_spec.
  ReferenceCheck(const EvaluateOptions& options, const RunnableModel& model, std::vector<std::string> extras,
                 std::vector<std::string>& warnings);

  // There is none only where one is to be recorded.
  const std::optional<ReferenceRow>& row() const { return row_; }
  std::string origin() const;
  Json to_json() const;

  void record(double score, int64_t samples, JsonObject provenance) const;

 private:
  void choose_key(const EvaluateOptions& options, const ReferenceTable& table, const Checkpoint& checkpoint);
  JsonObject fields() const;

  Path path_;
  std::string key_;
  ReferenceSpec spec_;
  std::optional<ReferenceRow> row_;
};

}  // namespace tare
