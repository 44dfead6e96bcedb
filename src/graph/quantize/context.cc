#include "graph/quantize/context.h"

#include <algorithm>

#include "base/matrix.h"
#include "base/threads.h"

namespace tare {

GraphContext::GraphContext(const OnnxModel& floats, bool fuses, NodeRunner& nodes, const GraphResources& resources)
    : GraphResources(resources), model(floats), structure(floats, fuses), runner(nodes), interpreter(floats, nodes) {
  const int64_t fixed = fixed_memory(model) + (model.store ? 0 : source.bytes_apart_from(model));
  budget.spare_after(fixed, "quantize the model in parts");
  std::vector<std::pair<std::weak_ptr<std::byte>, int64_t>> live;
  int64_t peak = 1;
  const auto watch = [&](const std::string& name, const Tensor& tensor) {
    if (tensor.is_f32()) shapes[name] = tensor.shape;
    live.emplace_back(tensor.data, tensor.bytes().size());
    std::erase_if(live, [](const auto& own) { return own.first.expired(); });
    int64_t bytes = 0;
    for (const auto& own : live) bytes += own.second;
    peak = std::max(peak, bytes);
  };
  map({0}, [&](int64_t sample) { return run(sample, {.watch = watch}); }, [](const auto&) {});
  const int64_t per_sample = 4 * peak;  // This allows for two streams, and for each operator's own scratch.
  memory = fixed + per_sample;
  at_once = std::min<int64_t>(thread_count(), 1 + (budget.spare_after(memory, "use smaller inputs") / per_sample));
}

void GraphContext::for_each(int64_t count, const std::function<int64_t(int64_t)>& sample_of,
                            const std::function<void(int64_t)>& work,
                            const std::function<void(int64_t)>& finish) const {
  for (const Range wave : cut(count, at_once)) {
    parallel_for(wave.count, 1, [&](int64_t index, int64_t) {
      samples.naming(sample_of(wave.first + index), [&] { work(wave.first + index); });
    });
    for (int64_t i = wave.first; i < wave.end(); ++i) finish(i);
  }
}

}  // namespace tare
