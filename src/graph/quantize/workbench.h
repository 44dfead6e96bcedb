#pragma once

#include <utility>

#include "base/memory_budget.h"
#include "base/progress.h"
#include "graph/onnx/layers.h"
#include "graph/quantize/source_model.h"

namespace tare {

// The least memory that quantizing a model takes.
int64_t fixed_memory(const OnnxModel& model);

// A float model with what it takes to run it on the samples. It holds while no node is added or removed.
struct Workbench {
  // Runs the first sample, to learn how many fit in memory at once.
  Workbench(const OnnxModel& floats, const SourceModel& original, bool fuses, NodeRunner& nodes, const Samples& data,
            const MemoryBudget& limit, ProgressSink sink);

  // The outputs on a sample, with that sample's random draws.
  std::vector<Tensor> run(int64_t sample, const GraphPass& pass = {}) const {
    return interpreter.run(samples.read(sample), pass, sample);
  }

  // Calls work(i) for each i below `count`, several at once; and on this thread, in order, finish(i) for each that is
  // done. An Error in the work names the sample `sample_of(i)`.
  void for_each(int64_t count, const std::function<int64_t(int64_t)>& sample_of,
                const std::function<void(int64_t)>& work, const std::function<void(int64_t)>& finish) const;

  // The same for those samples, with a result for each.
  template <class Work, class Finish>
  void map(const std::vector<int64_t>& chosen, const Work& work, const Finish& finish) const {
    std::vector<decltype(work(int64_t{}))> results(at_once);
    for_each(
        std::ssize(chosen), [&](int64_t i) { return chosen[i]; },
        [&](int64_t i) { results[i % at_once] = work(chosen[i]); },
        [&](int64_t i) { finish(std::exchange(results[i % at_once], {})); });
  }
  std::vector<int64_t> all() const { return samples.spread(samples.count()); }

  const OnnxModel& model;
  const SourceModel& source;
  const Structure structure;
  NodeRunner& runner;
  const Interpreter interpreter;
  const Samples& samples;
  const MemoryBudget& budget;
  ProgressSink progress;
  int64_t at_once = 1;
  int64_t memory = 0;                             // With one sample in work.
  std::unordered_map<std::string, Shape> shapes;  // Of the F32 tensors of the first sample.
};

}  // namespace tare
