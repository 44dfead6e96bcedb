#include "graph/quantize/rounding.h"

#include "graph/quantize/scheme.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

Tensor finite_matrix(const OnnxModel& model, const WeightedNode& linear) {
  if (!is_unbounded(extent_of(linear.weights.values()))) return linear.matrix();
  throw Error({.file = model.file,
               .place = linear.node->inputs[linear.weight_input],
               .cause = "these weights hold NaN or infinity",
               .remedy = "export the model again, or keep their layer in FP32"});
}

}  // namespace

SharedConstant WeightRounder::rows(const WeightedNode& linear, RowFormat format) {
  SharedConstant& known = rows_[{linear.node->inputs[linear.weight_input], linear.axis, format}];
  if (known) return known;
  const Tensor matrix = finite_matrix(structure_.model, linear);
  return known = kept_with(structure_.model,
                           store_rows(linear, matrix, format, row_scales(linear, matrix, format, searches_)));
}

SharedConstant WeightRounder::blocks(const WeightedNode& linear, const Format& format) const {
  const Tensor matrix = finite_matrix(structure_.model, linear);
  QuantizedTensor codes;
  encode(as_rows(matrix.values().data(), linear.outputs, linear.columns()),
         {.format = format, .candidates = searches_ ? all_candidates(format) : Range{0, 1}}, codes);
  return kept_with(structure_.model, store_blocks(linear, codes));
}

void WeightRounder::add_kernels(const Precisions& precisions, GraphRounding& rounding) {
  for (const Node* node : structure_.links.nodes()) {
    NodeRounding& own = rounding[node];
    own.reads.resize(node->inputs.size());
    own.constants.resize(node->inputs.size());
    own.writes.resize(node->outputs.size());
    const Precision& asked = precisions[structure_.layer_of(*node)];
    const std::optional<WeightedNode> linear = weights_of(structure_.model, *node);
    if (asked.kernel == LinearKernel::kQdq || !linear) continue;
    own.kernel = asked.kernel;
    // Shared weights are rounded alike for every kernel, so that their codes are stored once.
    const RowFormat format{.limits_pairs = asked.kernel == LinearKernel::kDynamic || asked.shared};
    own.constants[linear->weight_input] =
        asked.kernel == LinearKernel::kBlocks ? blocks(*linear, asked.blocks) : rows(*linear, format);
    own.shared = asked.shared;
  }
}

}  // namespace tare
