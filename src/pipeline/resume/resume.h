// Saves a job's progress in its staging folder, so that repeating the command resumes it.
#pragma once

#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "io/shard_writer.h"
#include "pipeline/quantize/rounding_record.h"
#include "pipeline/resume/save_schedule.h"
#include "pipeline/resume/source_watch.h"
#include "pipeline/resume/staging.h"
#include "pipeline/run/activation_store.h"

namespace tare {

// Every rank holds the same state, and must call each function that is not const. docs/long-runs.md gives the files.
class Resume {
 public:
  // With `overwrite`, a state that is damaged or for other inputs is dropped. Otherwise it is an Error.
  Resume(Staging& staging, bool overwrite);

  // Refuses to resume a run whose input differed. Call it before using anything that depends on that input. `name` is a
  // key in the saved state, and also appears in the message.
  void require_same(const std::string& name, const std::string& fingerprint);
  // Records the first rank's fingerprint of an input. Returns false if an earlier run recorded a different one.
  bool note(const std::string& name, const std::string& fingerprint);
  // Whether it resumes a run that did not record this input.
  bool began_without(const std::string& name) const { return resumed_ && !state_.inputs.contains(name); }
  bool began_with(const std::string& name, const std::string& fingerprint) const {
    return resumed_ && !began_without(name) && state_.inputs.at(name) == fingerprint;
  }
  // Whether it holds saved work, which must survive if this run is refused.
  bool is_worth_keeping() const { return resumed_ || !state_.losses.empty(); }
  // A repeated warning is kept once.
  void warn(const std::string& warning) { warnings_.insert(warning); }
  const std::set<std::string>& warnings() const { return warnings_; }

  // Call this before opening the source. No state is then saved after the source has changed.
  void watch_source(const Path& folder);
  // If the source has changed, this drops the saved work and throws an Error.
  void require_unchanged_source();

  // These are mixed precision's measurements, by unit and format.
  const std::vector<std::vector<double>>& losses() const { return state_.losses; }
  void save_losses(std::vector<std::vector<double>> losses);

  // Whether the earlier run made files of just these tensors.
  bool has_shards(const std::vector<Shard>& shards) const;
  // Makes the files, or opens those of the earlier run and checks what it saved.
  ShardWriter& open_shards(const std::vector<Shard>& shards, const Path& folder);
  bool is_written(const std::string& tensor) const { return shards_->is_adopted(tensor); }
  int64_t layers() const { return state_.layers; }
  const RoundingRecord& record() const { return state_.record; }
  // Restores the activations that were saved after layers().
  void load_streams(std::span<ActivationStore* const> streams) const;

  // Merges what each rank has written and found since the last call.
  void settle(const RoundingRecord& news);
  // Merges likewise, and saves the state as that after `layers` layers, unless the last save is too recent.
  void save(const RoundingRecord& news, int64_t layers, std::span<ActivationStore* const> streams = {});
  // Saves the state as that after all of the model's `layers`. Call settle() first.
  void save_all(int64_t layers);
  // Large streams reach the disk while the job goes on, and their state counts only after this call, or the next save.
  void complete_save();

 private:
  struct State {
    std::map<std::string, std::string> inputs;
    std::vector<std::vector<double>> losses;
    std::string written;                        // See ShardWriter::sync.
    std::string tensor_checksums;               // See ShardWriter::checksums. Release 0.1 saved none.
    std::vector<std::string> stream_checksums;  // Each rank has one.
    int64_t layers = 0;
    RoundingRecord record;
  };

  // A save whose streams may not have reached the disk yet.
  struct Unsynced {
    State state;
    File streams;
    double seconds;  // It has held up the job for this long.
  };

  void merge(const RoundingRecord& news);
  void read_state(const std::string& text);
  void write_state(const State& state);
  void remove_streams_but(int64_t layers) const;
  File write_streams(int64_t layers, std::span<ActivationStore* const> streams);
  void start_again(const std::string& cause, Fault fault = Fault::kInput);
  std::string adopt_saved_work(const std::vector<Shard>& shards, const Path& folder);
  Path streams_file(int64_t layers) const;

  Staging& staging_;
  bool overwrite_;
  bool resumed_ = false;
  std::map<std::string, std::string> inputs_;  // This run's, so far.
  std::set<std::string> warnings_;
  State state_;
  std::clock_t next_save_ = 0;
  SaveSchedule schedule_;
  std::optional<Unsynced> unsynced_;
  std::optional<SourceWatch> source_;
  std::unique_ptr<ShardWriter> shards_;
};

}  // namespace tare
