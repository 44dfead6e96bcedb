#include "graph/graph_models.h"
#include "graph/onnx/interpreter.h"
#include "graph/onnx/linear.h"
#include "graph/onnx/onnx_file.h"
#include "graph/onnx/simplify.h"
#include "support/scratch.h"

namespace tare {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

Floats interpret(const OnnxModel& model, const Floats& x, size_t output = 0) {
  Shape shape;
  for (const Dimension& dim : model.graph.inputs[0].shape.value_or(std::vector<Dimension>())) shape.push_back(dim.size);
  NodeRunner runner(model);
  return values_of(Interpreter(model, runner).run({{"x", Tensor::floats(shape, x)}})[output]);
}

OnnxModel saved_and_read(const OnnxModel& model) {
  const Scratch scratch;
  write_onnx(model, scratch / "model.onnx");
  EXPECT_EQ(is_file(scratch / "model.onnx.data"), model.external_data);
  return read_onnx(scratch / "model.onnx");
}

TEST(OnnxFile, AModelThatIsReadBackComputesTheSame) {
  const TwoLayerMlp mlp;
  const Floats x = normal_values(TwoLayerMlp::kRows * TwoLayerMlp::kInputs, 5);
  for (const bool external : {false, true}) {
    OnnxModel model = mlp.model();
    model.external_data = external;
    std::ranges::reverse(model.graph.nodes);  // The reader must sort them.
    const OnnxModel read = saved_and_read(model);
    EXPECT_EQ(values_of(read.constants.at("up")), mlp.up);
    EXPECT_THAT(interpret(read, x), Pointwise(FloatNear(1e-4F), mlp.output(x)));
  }
}

TEST(OnnxFile, ATensorWithoutAProducerIsRefused) {
  OnnxModel model = TwoLayerMlp().model();
  model.constants.erase("down");
  EXPECT_THAT(error_of([&] { saved_and_read(model); }), HasSubstr("down: this tensor is read"));
}

TEST(Interpreter, CarriesAndStacksTheValuesOfALoop) {
  const Graph body{.attribute = "body",
                   .inputs = {{"i", ElementType::kS64}, {"go", ElementType::kBool}, float_port("in", {2})},
                   .outputs = {{"go", ElementType::kBool}, float_port("out", {2}), float_port("out", {2})},
                   .nodes = {{"Mul", {"in", "x"}, {"out"}, {}, "mul"}}};
  const OnnxModel model =
      saved_and_read({.graph = {.inputs = {float_port("x", {2})},
                                .outputs = {float_port("last", {2}), float_port("all", {3, 2})},
                                .nodes = {{"Loop", {"count", "", "x"}, {"last", "all"}, {}, "loop", "", {body}}}},
                      .constants = {{"count", Tensor::list({3})}},
                      .opsets = {{"", kPerAxisOpset}}});
  EXPECT_THAT(interpret(model, {2, -3}, 0), ElementsAre(16, 81));
  EXPECT_THAT(interpret(model, {2, -3}, 1), ElementsAre(4, 9, 8, -27, 16, 81));
}

// A 1-D convolution of 4 channels to 6, in 2 groups, with 3 taps, a stride of 2 and a padding of 1.
class GroupedConv : public testing::Test {
 protected:
  static constexpr int64_t kLength = 7;
  static constexpr int64_t kPlaces = 4;

  Floats reference(const Floats& x) const {
    Floats out(6 * kPlaces);
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const int64_t channel = i / kPlaces;
      for (int64_t weight = 0; weight < 6; ++weight) {
        const int64_t at = (2 * (i % kPlaces)) - 1 + (weight % 3);
        const int64_t input = (channel / 3 * 2) + (weight / 3);
        if (at >= 0 && at < kLength) out[i] += weights_[(channel * 6) + weight] * x[(input * kLength) + at];
      }
    }
    return out;
  }

  WeightedNode conv() const { return as_weighted(model_, model_.graph.nodes[0]).value_or(WeightedNode{}); }

  Floats x_ = normal_values(4 * kLength, 1);
  Floats weights_ = normal_values(36, 2);
  OnnxModel model_{.graph = {.inputs = {float_port("x", {1, 4, kLength})},
                             .outputs = {float_port("y", {1, 6, kPlaces})},
                             .nodes = {{"Conv",
                                        {"x", "w"},
                                        {"y"},
                                        {{"group", int64_t{2}}, {"strides", Shape{2}}, {"pads", Shape{1, 1}}},
                                        "conv"}}},
                   .constants = {{"w", Tensor::floats({6, 2, 3}, weights_)}},
                   .opsets = {{"", kPerAxisOpset}}};
};

TEST_F(GroupedConv, IsItsMatrixTimesItsInputRows) {
  const Floats rows = values_of(conv().rows_of(Tensor::floats({1, 4, kLength}, x_), kPlaces, 0));
  const Floats matrix = values_of(conv().matrix());
  Floats out(6 * kPlaces);
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const int64_t channel = i / kPlaces;
    for (int64_t col = 0; col < 6; ++col)
      out[i] += matrix[(channel * 6) + col] * rows[(i % kPlaces * 12) + (channel / 3 * 6) + col];
  }
  EXPECT_THAT(out, Pointwise(FloatNear(1e-5F), reference(x_)));
}

TEST_F(GroupedConv, ScalingItsInputChannelsEqualsScalingItsInput) {
  const Floats factors{2, 0.5F, 3, 0.25F};
  Floats scaled = x_;
  for (size_t i = 0; i < scaled.size(); ++i) scaled[i] *= factors[i / kLength];
  model_.constants["w"] = conv().with_inputs_scaled(factors);
  EXPECT_THAT(interpret(model_, x_), Pointwise(FloatNear(1e-5F), reference(scaled)));
}

TEST_F(GroupedConv, TakesOverABatchNorm) {
  const Floats gain = normal_values(6, 3);
  const Floats mean = normal_values(6, 4);
  model_.constants["gain"] = Tensor::floats({6}, gain);
  model_.constants["mean"] = Tensor::floats({6}, mean);
  model_.constants["four"] = Tensor::floats({6}, Floats(6, 4));
  model_.graph.nodes[0].outputs = {"sum"};
  model_.graph.nodes.push_back({"BatchNormalization", {"sum", "gain", "four", "mean", "four"}, {"y"}, {}, "norm"});
  fold_batch_norms(model_);
  ASSERT_EQ(model_.graph.nodes.size(), 1);

  Floats expected = reference(x_);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = ((expected[i] - mean[i / kPlaces]) / 2 * gain[i / kPlaces]) + 4;
  EXPECT_THAT(interpret(model_, x_), Pointwise(FloatNear(1e-4F), expected));
}

}  // namespace
}  // namespace tare
