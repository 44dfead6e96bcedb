// Has a model write its own calibration text, which is then in its languages and its chat format.
#pragma once

#include <string>
#include <vector>

#include "base/progress.h"
#include "eval/schedule.h"
#include "layouts/checkpoint.h"
#include "pipeline/options/resources.h"
#include "pipeline/texts/stored_text.h"

namespace tare {

// Each window joins short passages that are sampled apart. Those are more varied than one long one, and their KV caches
// are small enough for large batches. The text depends on neither the threads, the ranks nor the memory at hand.
class OwnText {
 public:
  static bool can_be_written_by(const Model& model);

  // `lengths` are the windows'. Of the checkpoint, only write() needs more than the headers.
  OwnText(const Checkpoint& source, std::vector<int64_t> lengths, uint64_t seed);

  // Returns the cost of writing, in weights times tokens.
  double products(DType compute) const;
  // These are in bytes: the KV caches and the buffers, and the weights if all stay in memory.
  int64_t working_memory(DType compute) const;
  int64_t weight_memory(DType compute) const;
  bool fits(const Resources& resources) const;

  // Names the text on any machine. The ranks' copies of a model have the same one.
  std::string fingerprint() const;
  // Every rank must call it, and gets all the windows.
  TokenWindows write(const Resources& resources, const ProgressSink& sink, const std::string& task) const;

 private:
  Schedule schedule() const;

  const Checkpoint& source_;
  std::vector<int64_t> lengths_;
  uint64_t seed_;
  int64_t passage_length_;
  std::vector<int64_t> starts_;  // Each window starts at this token of the passages, laid end to end.
  int64_t passages_ = 0;
  int64_t batch_ = 0;  // This many passages are written at once.
};

}  // namespace tare
