#pragma once

#include "base/progress.h"
#include "graph/config/config.h"
#include "graph/inputs/tensor_store.h"
#include "graph/onnx/runtime.h"

namespace tare {

// The calibration data, in the order of its names. A compressed archive can be read only from its start, so each is
// read once, checked, and kept on disk in `work_folder`. Equal values are kept once.
class Samples {
 public:
  Samples(const BuildConfig& config, const std::vector<Port>& inputs, const Path& work_folder,
          const ProgressSink& progress, std::vector<std::string>& warnings);

  int64_t count() const { return std::ssize(names_); }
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
  // Returns at most `most` sample indices, evenly spread.
  std::vector<int64_t> spread(int64_t most) const;

 private:
  class Source;

  TensorStore store_;
  std::vector<std::string> names_;
  std::map<std::string, std::vector<TensorStore::Ticket>> tickets_;  // The key is an input's name.
};

}  // namespace tare
