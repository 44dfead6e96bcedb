// What each stage of graph quantization works with, and the loop that runs samples in parallel within the memory
// budget.
#pragma once

#include <utility>

#include "base/memory_budget.h"
#include "base/progress.h"
#include "graph/onnx/layers.h"
#include "graph/quantize/memory.h"
#include "graph/quantize/resume_log.h"
#include "graph/quantize/source_model.h"

namespace tare {

struct GraphResources {
  const SourceModel& source;
  const Samples& samples;
  const MemoryBudget& budget;
  DType compute;
  Path work_folder;
  ProgressSink progress;
  ResumeLog& log;
};

// A float model, with what it takes to run it on the samples. Adding or removing a node invalidates it.
struct GraphContext : GraphResources {
  // This runs the first sample, to learn how many fit in memory at once.
  GraphContext(const OnnxModel& floats, bool fuses, NodeRunner& nodes, const GraphResources& resources);

  // Returns the outputs on a sample, whose index seeds the random nodes.
  std::vector<Tensor> run(int64_t sample, const GraphPass& pass = {}) const {
    return interpreter.run(samples.read(sample), pass, sample);
  }

  // Calls work(i) for each i below `count`, several at once, and then finish(i) in order on this thread. An Error in
  // the work names the sample `sample_of(i)`.
  void for_each(int64_t count, const std::function<int64_t(int64_t)>& sample_of,
                const std::function<void(int64_t)>& work, const std::function<void(int64_t)>& finish) const;

  // Does the same for the chosen samples, and passes each result of `work` to `finish`.
  template <class Work, class Finish>
  void map(const std::vector<int64_t>& chosen, const Work& work, const Finish& finish) const {
    std::vector<decltype(work(int64_t{}))> results(at_once);
    for_each(
        std::ssize(chosen), [&](int64_t i) { return chosen[i]; },
        [&](int64_t i) { results[i % at_once] = work(chosen[i]); },
        [&](int64_t i) { finish(std::exchange(results[i % at_once], {})); });
  }
  // Does the same for every sample, as a task of that title.
  template <class Work, class Finish>
  void map_all(const std::string& title, const Work& work, const Finish& finish) const {
    Progress task(progress, title, static_cast<double>(samples.count()));
    map(all(), work, [&](const auto& result) {
      finish(result);
      task.advance(1);
    });
    task.finish();
  }
  std::vector<int64_t> all() const { return samples.spread(samples.count()); }

  const OnnxModel& model;
  const Structure structure;
  NodeRunner& runner;
  const Interpreter interpreter;
  int64_t at_once = 1;
  int64_t memory = 0;                             // This is the memory needed with one sample in flight.
  std::unordered_map<std::string, Shape> shapes;  // These are the shapes of the first sample's F32 tensors.
};

}  // namespace tare
