#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "eval/metrics.h"
#include "jobs/running.h"
#include "pipeline/resume/activation_snapshot.h"
#include "pipeline/run/layer_loop.h"

namespace tare {

// For an evaluation's activations that do not fit in memory.
Path spill_folder();

// Takes this rank's evaluation text through one model, up to its head. It goes on from where the same pass was cut off.
// One that cannot keep a waypoint runs without, and adds a warning.
class TextPass {
 public:
  struct Room {
    int64_t memory;
    int64_t spilled;  // By the whole evaluation, perhaps to the cache's disk.
  };

  TextPass(const RunnableModel& model, const DecodingOptions& decoding, std::span<const Batch> batches, DType compute,
           const Room& room, std::vector<std::string>& warnings);

  int64_t memory() const { return loop_.memory(); }
  // Valid while this is.
  FinalStates run(const ProgressSink& progress, const std::string& task);
  // Once the evaluation is done.
  void forget();

 private:
  void give_up(const Error& error);
  void with_waypoint(const std::function<void(ActivationSnapshot&)>& use);

  const Checkpoint& checkpoint_;
  std::vector<std::string>& warnings_;
  LayerLoop loop_;
  std::optional<ActivationSnapshot> waypoint_;
};

}  // namespace tare
