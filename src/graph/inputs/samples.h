#pragma once

#include "base/progress.h"
#include "graph/config/config.h"
#include "graph/inputs/tensor_store.h"
#include "graph/onnx/runtime.h"

namespace tare {

inline constexpr int64_t kMaxArchiveBytes = 1024 * kGiB;

// Returns at most `most` of the indices below `count`, evenly spread.
std::vector<int64_t> spread_indices(int64_t count, int64_t most);

// The calibration data, in the order of its names. A compressed archive can be read only from its start, so each is
// read once, checked, and kept on disk in `work_folder`. Equal values are kept once.
class Samples {
 public:
  Samples(const BuildConfig& config, const std::vector<Port>& inputs, const Path& work_folder,
          const ProgressSink& progress, std::vector<std::string>& warnings);
  // Reads at most `most` samples, spread evenly over the arrays and pictures in a file, a folder or an archive.
  Samples(const Path& path, const OnnxModel& model, int64_t most, const Path& work_folder);
  explicit Samples(const Path& work_folder) : store_(work_folder) {}  // It has none.

  // Sets some samples aside, if there are enough. Their indices then start at count().
  void hold_back();
  int64_t held_back_count() const { return held_back_; }
  // Returns their indices or, if there are none, those of the others.
  std::vector<int64_t> held_back() const;

  int64_t count() const { return std::ssize(names_) - held_back_; }
  const std::string& name(int64_t sample) const { return names_[sample]; }
  Tensor read(int64_t sample, const std::string& input) const { return store_.get(tickets_.at(input)[sample]); }
  TensorMap read(int64_t sample) const;
  // Returns the result of `work`, and adds the sample's name to any Error from it.
  template <class Work>
  auto naming(int64_t sample, const Work& work) const {
    try {
      return work();
    } catch (const Error& error) {
      Problem problem = error.problem();
      if (problem.fault == Fault::kInput) problem.place += ", on the sample " + name(sample);
      throw Error(problem);
    }
  }
  std::vector<int64_t> spread(int64_t most) const { return spread_indices(count(), most); }

  std::vector<std::string> warnings;  // These are about samples that no config describes.

 private:
  class Source;

  bool are_all_equal() const;

  TensorStore store_;
  std::vector<std::string> names_;
  std::map<std::string, std::vector<TensorStore::Ticket>> tickets_;  // The key is an input's name.
  int64_t held_back_ = 0;
};

}  // namespace tare
