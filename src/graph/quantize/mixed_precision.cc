// Searches for the fewest layers to promote to a higher precision, so that the outputs reach a target cosine.
#include "graph/quantize/quantized_graph.h"

#include <algorithm>

#include "graph/onnx/operators.h"

namespace tare {

Precisions Promotion::applied_to(Precisions precisions) const {
  for (const size_t layer : layers) {
    precisions[layer] = {type, type == ElementType::kF32 ? type : precisions[layer].weights, ElementType::kNone, true};
  }
  return precisions;
}

std::vector<size_t> fewest_to_raise(std::vector<size_t> all, const RaisedCosine& cosine, const OutputComparer& ranker,
                                    const OutputComparer& judge, double target, const ProgressSink& sink) {
  const auto without = [&](size_t layer) {
    std::vector<size_t> others = all;
    std::erase(others, layer);
    return others;
  };
  std::unordered_map<size_t, double> alone;
  Progress progress(sink, "ranking the layers", static_cast<double>(all.size()));
  for (const size_t layer : all) {
    alone[layer] = cosine(ranker, without(layer));
    progress.advance(1);
  }
  progress.finish();
  std::ranges::stable_sort(all, {}, [&](size_t layer) { return alone.at(layer); });
  size_t too_few = 0;
  while (all.size() > too_few + 1) {
    std::vector<size_t> fewer = all;
    fewer.resize((too_few + all.size()) / 2);
    if (cosine(judge, fewer) >= target) {
      all = fewer;
    } else {
      too_few = fewer.size();
    }
  }
  Progress pruning(sink, "sparing layers", static_cast<double>(all.size()));
  for (const size_t layer : std::vector(all.rbegin(), all.rend())) {
    if (cosine(judge, without(layer)) >= target) all = without(layer);
    pruning.advance(1);
  }
  pruning.finish();
  std::ranges::sort(all);
  return all;
}

Promotion find_promotion(const GraphContext& context, const Placement& placement, const Precisions& precisions,
                         const std::function<GraphRounding(const Precisions&)>& round, const OutputComparer& ranker,
                         const OutputComparer& judge, double target) {
  const auto cosine = [&](const OutputComparer& by, const Promotion& promotion) {
    return min_cosine(by.measure(round(promotion.applied_to(precisions))));
  };
  const OutputCosines plain = judge.measure(round(precisions));
  if (plain.means.empty() || min_cosine(plain) >= target) return {};
  Promotion all;
  for (const ElementType type : {ElementType::kU16, ElementType::kF32}) {
    all = {type};
    for (size_t i = 0; i < precisions.size(); ++i) {
      const Node& node = *context.structure.layers()[i].nodes[0];
      const bool follows = kind_of(node) == OpKind::kDataMovement && !precisions[i].named &&
                           !node.op.starts_with("Gather") && !context.structure.links.is_output(node.outputs[0]);
      if (!follows && node.smoothing_role == SmoothingRole::kNone &&
          element_bits(placement.node_type(node)) < element_bits(type))
        all.layers.push_back(i);
    }
    if (cosine(judge, all) >= target) break;
  }
  const auto cosine_of = [&](const OutputComparer& by, const auto& layers) { return cosine(by, {all.type, layers}); };
  return {all.type, fewest_to_raise(all.layers, cosine_of, ranker, judge, target, context.progress)};
}

}  // namespace tare
