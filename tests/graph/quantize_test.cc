#include <fmt/format.h>

#include <cmath>

#include "graph/graph_models.h"
#include "graph/onnx/onnx_file.h"
#include "graph/quantize/build_steps.h"
#include "graph/quantize/quantized_graph.h"
#include "graph/quantize/rounding.h"
#include "support/scratch.h"

namespace tare {
namespace {

// ONNX's QuantizeLinear and DequantizeLinear, for U8 over the range of `seen`.
struct ScalarU8 {
  explicit ScalarU8(const Floats& seen) {
    const float low = std::min(std::ranges::min(seen), 0.0F);
    scale = (std::max(std::ranges::max(seen), 0.0F) - low) / 255;
    zero = std::nearbyint(-low / scale);
  }

  Floats operator()(Floats values) const {
    for (float& value : values) value = (std::clamp(std::nearbyint(value / scale) + zero, 0.0F, 255.0F) - zero) * scale;
    return values;
  }

  float scale;
  float zero;
};

// The weights are S8 with a symmetric scale per row, which also spans the sum of each pair of neighbours. The bias is
// S32 on the product of the two scales.
Floats scalar_int8_linear(const Floats& in, const ScalarU8& input, Floats weights, Floats bias) {
  const size_t width = weights.size() / bias.size();
  for (size_t row = 0; row < bias.size(); ++row) {
    const std::span<float> own = std::span(weights).subspan(row * width, width);
    float peak = std::max(std::ranges::max(own), -std::ranges::min(own));
    for (size_t col = 0; col < width; col += 2) peak = std::max(peak, std::abs(own[col] + own[col + 1]));
    const float scale = peak / 127;
    for (float& weight : own) weight = std::nearbyint(weight / scale) * scale;
    bias[row] = std::nearbyint(bias[row] / (scale * input.scale)) * scale * input.scale;
  }
  return scalar_linear(input(in), weights, bias);
}

double relative_error(const Floats& got, const Floats& expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(got.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

class QuantizeGraph : public testing::Test {
 protected:
  static constexpr int64_t kSamples = 8;
  static constexpr int64_t kSampleSize = TwoLayerMlp::kRows * TwoLayerMlp::kInputs;

  Floats sample(int64_t index) const {
    return {x_.begin() + (index * kSampleSize), x_.begin() + ((index + 1) * kSampleSize)};
  }

  // Goes from files to a file, and returns what ONNX Runtime computes from that on all samples.
  Floats quantized_outputs(const GraphRecipe& recipe, const std::string& layer_configs = "[]") {
    write_onnx(mlp_.model(), scratch_ / "model.onnx");
    for (int64_t i = 0; i < kSamples; ++i) {
      const Floats values = sample(i);
      scratch_.write(fmt::format("data/{}.bin", i),
                     {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
    }
    const std::string text = R"({"quant": {"input_configs": [{"tensor_name": "x", "calibration_format": "Binary", )"
                             R"("calibration_dataset": "data"}], "layer_configs": )" +
                             layer_configs + "}}";
    const BuildConfig config = read_build_config(scratch_.write("config.json", text), {});

    std::vector<std::string> warnings;
    const SourceModel source(read_onnx(scratch_ / "model.onnx"));
    const Samples samples(config, source.model.graph.inputs, scratch_.folder(), {}, warnings);
    const MemoryBudget budget(kGiB);
    ResumeLog log;
    const PreparedModel prepared = prepare_model(source, kSixteenBitOpset, samples, config, warnings);
    const QuantizedGraph graph(prepared.model, prepared.unfolded, config, recipe,
                               {source, samples, budget, DType::kF32, scratch_.folder(), {}, log});
    EXPECT_THAT(warnings, testing::IsEmpty());
    smoothed_ = graph.smoothing.smoothed;
    solved_ = graph.gptq.compensated;
    promoted_ = graph.promotion.layers.size();

    write_onnx(with_qdq(graph.model, graph.rounding), scratch_ / "out.onnx");
    const Session session(scratch_ / "out.onnx", /*optimized=*/false);
    Floats outputs;
    for (int64_t i = 0; i < kSamples; ++i) {
      std::ranges::copy(session.run(samples.read(i), {"y"})[0].values(), std::back_inserter(outputs));
    }
    return outputs;
  }

  double error_with(const GraphRecipe& recipe, const std::string& layer_configs = "[]") {
    return relative_error(quantized_outputs(recipe, layer_configs), mlp_.output(x_));
  }

  Scratch scratch_;
  TwoLayerMlp mlp_;
  Floats x_ = normal_values(kSamples * kSampleSize, 5);
  int64_t smoothed_ = 0;
  int64_t solved_ = 0;
  size_t promoted_ = 0;
};

TEST_F(QuantizeGraph, MinMaxEqualsTheScalarReference) {
  const ScalarU8 output(mlp_.output(x_));
  const Floats hidden = scalar_relu(scalar_int8_linear(x_, ScalarU8(x_), mlp_.up, mlp_.up_bias));
  const Floats expected = output(scalar_int8_linear(hidden, ScalarU8(mlp_.hidden(x_)), mlp_.down, mlp_.down_bias));
  const Floats got = quantized_outputs({.ranges = RangeRule::kMinMax});
  // A sum in another order may fall on the other side of a tie, which moves a rare output by one step.
  EXPECT_THAT(got, testing::Pointwise(testing::FloatNear(1.01F * output.scale), expected));
  EXPECT_LT(relative_error(got, expected), relative_error(got, mlp_.output(x_)) / 5);
}

TEST_F(QuantizeGraph, SmoothingCuresAnOutlierChannel) {
  // The function stays the same, but the first hidden channel becomes 12 times as large.
  for (int64_t col = 0; col < TwoLayerMlp::kInputs; ++col) mlp_.up[col] *= 12;
  mlp_.up_bias[0] *= 12;
  for (int64_t row = 0; row < TwoLayerMlp::kOutputs; ++row) mlp_.down[row * TwoLayerMlp::kHidden] /= 12;
  const double plain = error_with({.ranges = RangeRule::kMinMax});
  EXPECT_LT(error_with({.ranges = RangeRule::kMinMax, .steps = kSmoothing}), plain / 2);
  EXPECT_EQ(smoothed_, 1);
}

TEST_F(QuantizeGraph, GptqBeatsRoundingToNearest) {
  // With 16-bit activations the error is the weights', and correlated inputs let GPTQ cancel most of it.
  const std::string wide = R"([{"start_tensor_names": "DEFAULT", "end_tensor_names": "DEFAULT", "data_type": "U16"}])";
  for (size_t i = 0; i < x_.size(); ++i) x_[i] = i % 4 == 0 ? x_[i] : x_[i - 1] + (x_[i] / 20);
  const double plain = error_with({.ranges = RangeRule::kMinMax}, wide);
  EXPECT_LT(error_with({.ranges = RangeRule::kMinMax, .steps = kSolver | kBiasCorrection}, wide), 0.7 * plain);
  EXPECT_EQ(solved_, 2);
}

TEST_F(QuantizeGraph, PromotesLayersUntilTheTargetIsReached) {
  constexpr double kError = 0.01;
  ASSERT_GT(error_with({}), kError);
  EXPECT_LT(error_with({.target_cosine = 1 - (kError * kError / 2)}), 1.1 * kError);
  EXPECT_GT(promoted_, 0);
}

}  // namespace
}  // namespace tare
