#include "graph/quantize/similarity.h"

#include <algorithm>
#include <deque>
#include <numeric>

namespace tare {

double min_cosine(const OutputCosines& cosines) {
  double least = cosines.means.empty() ? 0 : 1;
  for (const auto& [name, cosine] : cosines.means) least = std::min(least, cosine);
  return least;
}

double fidelity(const OutputCosines& cosines) {
  double least = min_cosine(cosines);
  for (const double error : cosines.relative_errors) least = std::min(least, 1 - as_cosine_loss(error));
  return least;
}

OutputComparer::OutputComparer(const GraphContext& context, std::vector<int64_t> chosen)
    : context_(context), chosen_(std::move(chosen)), store_(context.work_folder) {
  auto next = chosen_.begin();
  context.map(
      chosen_, [&](int64_t sample) { return context.source.interpreter.run(context.samples.read(sample), {}, sample); },
      [&](const std::vector<Tensor>& outputs) {
        references_[*next++] = mapped(outputs, [&](const Tensor& output) { return store_.put(output); });
      });
}

OutputCosines OutputComparer::measure(const GraphRounding& rounding) const {
  const GraphPass pass = simulation(rounding, context_.runner);
  Message logged = context_.log.recall("cosines", [&](Message& result) {
    const auto [means, silent, errors] = measure([&](int64_t sample) { return context_.run(sample, pass); });
    result.put(errors);
    for (const auto& [name, cosine] : means) result.put(name, cosine);
    for (const std::string& name : silent) result.put(name);
  });
  OutputCosines cosines;
  logged.take(cosines.relative_errors);
  cosines.means.resize(cosines.relative_errors.size());
  for (auto& [name, cosine] : cosines.means) logged.take(name, cosine);
  while (!logged.is_empty()) logged.take(cosines.silent.emplace_back());
  return cosines;
}

OutputCosines OutputComparer::measure(const std::function<std::vector<Tensor>(int64_t)>& run) const {
  const auto compare = [&](int64_t sample) {
    const std::vector<Tensor> outputs = run(sample);
    std::vector<Agreement> own;
    own.reserve(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) own.emplace_back(store_.get(references_.at(sample)[i]), outputs[i]);
    return own;
  };
  const std::vector<Port>& ports = context_.model.graph.outputs;
  std::vector<std::vector<double>> cosines(ports.size());
  std::vector<Agreement> totals(ports.size());
  context_.map(chosen_, compare, [&](const std::vector<Agreement>& own) {
    for (size_t i = 0; i < own.size(); ++i) {
      totals[i] += own[i];
      if (own[i].is_evidence()) cosines[i].push_back(own[i].cosine());
    }
  });
  OutputCosines result;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (cosines[i].empty()) {
      if (totals[i].has_values) result.silent.push_back(ports[i].name);
      continue;
    }
    const double sum = std::accumulate(cosines[i].begin(), cosines[i].end(), 0.0);
    result.means.emplace_back(ports[i].name, sum / static_cast<double>(cosines[i].size()));
    result.relative_errors.push_back(totals[i].relative_error());
  }
  return result;
}

std::vector<NodePrecision> analyse(const GraphContext& context, const Placement& placement,
                                   const GraphRounding& rounding, int64_t count,
                                   const std::function<TensorMap(int64_t)>& input_of) {
  const GraphPass simulated = simulation(rounding, context.runner);
  std::unordered_map<const Node*, NodePrecision> rows;
  // The quantized graph has yet to reach these float results.
  std::unordered_map<const Node*, std::deque<Tensor>> awaited;
  TensorMap inner;  // Within a layer, errors are passed on.
  const auto in_floats = [&](const Node& node, std::vector<Tensor> inputs) {
    const std::vector<Tensor> outputs = context.runner.run(node, inputs);
    if (!outputs[0].is_f32()) return outputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      if (inner.contains(name)) inputs[i] = inner[name];
      if (placement.written_type(name) == ElementType::kF32) continue;
      const Node* maker = context.structure.links.producer(name);
      const auto& on = rounding.at(maker).writes[std::ranges::find(maker->outputs, name) - maker->outputs.begin()];
      inputs[i] = rounded(inputs[i], on->grid);
    }
    const Tensor own = simulated.compute(node, std::move(inputs))[0];
    if (context.structure.is_inner(node.outputs[0]) && node.smoothing_role != SmoothingRole::kRestores)
      inner[node.outputs[0]] = own;
    rows.try_emplace(&node, &node, own.shape).first->second.per_layer += Similarity(outputs[0], own);
    awaited[&node].push_back(outputs[0]);
    return outputs;
  };
  const auto quantized = [&](const Node& node, std::vector<Tensor> inputs) {
    const std::vector<Tensor> outputs = simulated.compute(node, std::move(inputs));
    if (std::deque<Tensor>& results = awaited[&node]; !results.empty()) {
      rows.at(&node).end_to_end += Similarity(results.front(), outputs[0]);
      results.pop_front();
    }
    return outputs;
  };
  Progress progress(context.progress, "analysing precision", static_cast<double>(count));
  for (int64_t i = 0; i < count; ++i, progress.advance(1)) {
    TensorMap floats = input_of(i);
    TensorMap own = floats;
    RandomState float_random(context.model, i);
    RandomState own_random(context.model, i);
    for (const Node& node : context.model.graph.nodes) {
      context.interpreter.step(node, floats, {in_floats}, float_random);
      context.interpreter.step(node, own, {quantized}, own_random);
      awaited.clear();
      std::erase_if(inner, [&](const auto& entry) { return !floats.contains(entry.first); });
    }
  }
  progress.finish();
  std::vector<NodePrecision> ordered;
  for (const Node* node : context.structure.links.nodes()) {
    if (rows.contains(node)) ordered.push_back(rows.at(node));
  }
  return ordered;
}

}  // namespace tare
