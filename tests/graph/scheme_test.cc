#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "graph/graph_models.h"
#include "graph/inputs/sample_arrays.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/simplify.h"
#include "graph/quantize/rounding.h"
#include "graph/quantize/scheme.h"
#include "support/scratch.h"

namespace tare {
namespace {

// y = table[ids] x w + bias. The 96 inputs make an odd number of blocks, whose zero points do not fill their bytes.
OnnxModel embedding_and_linear() {
  constexpr int64_t kTokens = 256;
  constexpr int64_t kWidth = 96;
  constexpr int64_t kOutputs = 21;
  return {.graph = {.inputs = {{"ids", ElementType::kS64}},
                    .outputs = {{"y", ElementType::kF32}},
                    .nodes = {{"Gather", {"table", "ids"}, {"rows"}, {}, "embedding"},
                              {"Gemm", {"rows", "w", "bias"}, {"y"}, {{"transB", int64_t{1}}}, "linear"}}},
          .constants = {{"table", Tensor::floats({kTokens, kWidth}, normal_values(kTokens * kWidth, 1))},
                        {"w", Tensor::floats({kOutputs, kWidth}, normal_values(kOutputs * kWidth, 2))},
                        {"bias", Tensor::floats({kOutputs}, normal_values(kOutputs, 3))}},
          .opsets = {{"", kPerAxisOpset}}};
}

TEST(GraphScheme, TheFileComputesWhatIsSimulated) {
  const TensorMap inputs{{"ids", Tensor::list({3, 200, 77, 255, 0})}};
  const Tensor source = Session(embedding_and_linear()).run(inputs, {"y"})[0];
  OnnxModel model = embedding_and_linear();
  split_gemms(model);
  const Structure structure(model, true);
  NodeRunner runner(model);
  const std::vector<std::pair<GraphScheme, double>> cases{
      {{}, 3e-4},
      {{Format{.element = kInt8, .block = 128}}, 1e-4},
      {{Format{.element = kInt4, .block = 128, .zero_point = true}}, 1e-2}};
  for (const auto& [scheme, limit] : cases) {
    GraphRounding rounding;
    WeightRounder(structure, true).add_kernels(LayerForms(structure, scheme, nullptr).precisions(), rounding);
    const Scratch scratch;
    write_onnx(with_qdq(model, rounding), scratch / "out.onnx");
    const Tensor got = Session(scratch / "out.onnx", true).run(inputs, {"y"})[0];
    const Tensor simulated = Interpreter(model, runner).run(inputs, simulation(rounding, runner))[0];
    const double error = 1 - Similarity(source, got).cosine();
    EXPECT_THAT(error, testing::AllOf(testing::Gt(limit / 20), testing::Lt(limit)));
    EXPECT_LT(1 - Similarity(simulated, got).cosine(), error / 50);
  }
}

TEST(SampleStack, CutsOnlyAnAxisThatCountsSamples) {
  const auto cut_of = [](const Dimension& first, const Shape& shape) {
    const SampleStack stack({{"x", ElementType::kF32, std::vector<Dimension>{first, {4}}}}, {shape}, 3, "x.npy");
    const Tensor array = Tensor::floats(shape, normal_values(element_count(shape), 1));
    const Tensor last = stack.part(0, array, stack.count() - 1);
    EXPECT_EQ(last.values().back(), array.values().back());
    return std::pair(stack.count(), last.shape);
  };
  using Cut = std::pair<int64_t, Shape>;
  EXPECT_EQ(cut_of({1}, {4}), Cut(1, {1, 4}));
  EXPECT_EQ(cut_of({2}, {6, 4}), Cut(3, {2, 4}));
  EXPECT_EQ(cut_of({2}, {5, 2, 4}), Cut(5, {2, 4}));
  EXPECT_EQ(cut_of({-1, "batch_size"}, {30, 4}), Cut(3, {10, 4}));
  EXPECT_EQ(cut_of({-1, "frames"}, {30, 4}), Cut(1, {30, 4}));
}

}  // namespace
}  // namespace tare
