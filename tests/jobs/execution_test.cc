// `eval` as an engine, held against checkpoints that store what that engine would compute with.
#include <cmath>
#include <ranges>

#include "job_test.h"

namespace tare {
namespace {

using testing::Each;
using testing::HasSubstr;
using testing::Not;
using testing::Truly;

bool is_power_of_two(float value) { return value == std::exp2(std::round(std::log2(value))); }

// The E4M3 code that is nearest to this one's value times the factor.
std::byte rescaled(std::byte code, float factor) {
  const auto value_of = [](int bits) { return std::ldexp(bits < 8 ? 2 * bits : 8 + (bits % 8), (bits / 8) - 10); };
  const double wanted = factor * value_of(std::to_integer<int>(code) % 128);
  const int nearest =
      std::ranges::min(std::views::iota(0, 127), {}, [&](int bits) { return std::abs(value_of(bits) - wanted); });
  return (code & std::byte{0x80}) | static_cast<std::byte>(nearest);
}

std::vector<float> values_ending(const TinyCheckpoint& checkpoint, std::string_view suffix) {
  std::vector<float> values;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.ends_with(suffix)) std::ranges::copy(tensor.values(), std::back_inserter(values));
  }
  EXPECT_FALSE(values.empty()) << suffix;
  return values;
}

class AsAnEngine : public WideJobTest {
 protected:
  AsAnEngine() {
    model_ = TinyCheckpoint::random(
        tiny_config("llama", R"("hidden_size": 128, "intermediate_size": 256, "head_dim": 64, "vocab_size": 128)"));
    model_.write(source_);
    options_.method = "max";
  }

  double kl_as(const std::string& engine, const std::string& gpu) {
    EvaluateOptions options = evaluation(out_, source_);
    options.target = engine;
    options.gpu = gpu;
    report_ = evaluate(options);
    return json_of(report_)["score"].number();
  }

  std::string changes() const { return dump_json(json_of(report_)["engine_changes"].json()); }
};

TEST_F(AsAnEngine, Nvfp4HasFloatInputsBeforeBlackwell) {
  options_.algo = "W4A16_NVFP4";
  options_.layout = "modelopt";
  quantized();
  const double weights_alone = score(out_, source_);
  options_.algo = "NVFP4";
  quantized();
  const double stored = score(out_, source_);
  EXPECT_GT(stored, 1.3 * weights_alone);
  for (const char* engine : {"vllm", "sglang"}) {
    EXPECT_EQ(kl_as(engine, "B200"), stored);
    EXPECT_EQ(changes(), "[]");
    EXPECT_EQ(kl_as(engine, "H100"), weights_alone);
    EXPECT_EQ(changes(), R"(["inputs stay floats"])");
  }
}

TEST_F(AsAnEngine, BlackwellRoundsTilesAgainUnlessTheirScalesArePowersOfTwo) {
  options_.algo = "FP8_BLOCK";
  options_.layout = "fp8";
  const Path first = quantized().write(scratch_ / "first");
  const double stored = score(out_, source_);
  EXPECT_EQ(kl_as("trtllm", "H100"), stored);
  const double twice = kl_as("trtllm", "B200");
  EXPECT_GT(twice, 1.2 * stored);
  EXPECT_EQ(kl_as("vllm", "B200"), twice);

  options_.scale_fmt = "ue8m0";
  quantized();
  EXPECT_LT(kl_as("trtllm", "B200"), 0.9 * twice);
  options_.model = first;
  quantized();
  EXPECT_NEAR(kl_as("trtllm", "B200"), twice, 0.02 * twice);
}

TEST_F(AsAnEngine, AFusedGroupIsRoundedAgainAtItsLargestScale) {
  options_.algo = "FP8";
  options_.layout = "modelopt";
  TinyCheckpoint output = quantized();
  const double twice = kl_as("vllm", "H100");
  EXPECT_THAT(changes(), HasSubstr("fused layers"));
  EXPECT_NE(twice, score(out_, source_));
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    for (const std::vector<std::string>& group : std::vector<std::vector<std::string>>{
             {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, {"mlp.gate_proj", "mlp.up_proj"}}) {
      float largest = 0;
      for (const std::string& name : group) largest = std::max(largest, output.scalar(layer + name + ".weight_scale"));
      for (const std::string& name : group) {
        const float scale = output.scalar(layer + name + ".weight_scale");
        for (std::byte& code : output.tensors[layer + name + ".weight"].bytes) code = rescaled(code, scale / largest);
        output.tensors[layer + name + ".weight_scale"].set_last(largest);
      }
    }
  }
  EXPECT_NEAR(score(output.write(out_), source_), twice, 1e-3 * twice);
}

TEST_F(AsAnEngine, TheCacheHasTheEnginesScalesAndQueries) {
  options_.algo = "W8A16";
  options_.kv_cache = "FP8";
  options_.layout = "modelopt";
  TinyCheckpoint output = quantized();
  const double at_one = kl_as("trtllm", "A100");
  EXPECT_EQ(changes(), R"(["the cache's scales are 1"])");
  EXPECT_NE(at_one, score(out_, source_));
  EXPECT_GT(kl_as("trtllm", "H100"), 1.1 * at_one);
  EXPECT_THAT(changes(), HasSubstr("queries are rounded"));
  for (auto& [name, tensor] : output.tensors) {
    if (name.ends_with(".k_scale") || name.ends_with(".v_scale")) tensor.set_last(1);
  }
  EXPECT_EQ(score(output.write(out_), source_), at_one);
}

TEST_F(AsAnEngine, TheCacheHasRoomAboveWhatCalibrationSaw) {
  options_.algo = "W8A16";
  options_.kv_cache = "FP8";
  std::vector<float> tight = values_ending(quantized(), "k_scale");
  for (float& scale : tight) scale *= 2;
  options_.method = "best";
  EXPECT_EQ(values_ending(quantized(), "k_scale"), tight);
}

TEST_F(AsAnEngine, APairThatDoesNotLoadItIsRefused) {
  options_.algo = "NVFP4";
  quantized();
  EXPECT_THAT(error_of([&] { kl_as("trtllm", "H100"); }), HasSubstr("TensorRT-LLM does not load"));
  EXPECT_THAT(error_of([&] { kl_as("vllm", ""); }), HasSubstr("--gpu"));
  EXPECT_THAT(error_of([&] { kl_as("vllm,sglang", "H100"); }), HasSubstr("--target"));
}

TEST_F(AsAnEngine, TilesGetPowersOfTwoWhereTheyWouldBeRoundedAgain) {
  options_.algo = "FP8_BLOCK";
  options_.layout = "fp8";
  options_.method = "best";
  const auto scales = [&](const char* target, const char* gpu, const char* scale_fmt) {
    options_.target = target;
    options_.gpu = gpu;
    options_.scale_fmt = scale_fmt;
    return values_ending(quantized(), "weight_scale_inv");
  };
  const auto powers = Each(Truly(is_power_of_two));
  EXPECT_THAT(scales("", "B200", ""), powers);
  EXPECT_THAT(scales("vllm", "H100", ""), powers);
  EXPECT_THAT(scales("", "", "UE8M0"), powers);
  EXPECT_THAT(scales("", "", ""), Not(powers));
  EXPECT_THAT(scales("vllm,trtllm", "H100", ""), Not(powers));
  EXPECT_THAT(scales("vllm", "L4", ""), Not(powers));
  EXPECT_THAT(scales("vllm", "B200", "float"), Not(powers));
  remove_path(out_);
  options_.algo = "FP8";
  EXPECT_THAT(refusal(), HasSubstr("only FP8_BLOCK_SCALES"));
}

}  // namespace
}  // namespace tare
