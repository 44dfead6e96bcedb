#include "job_test.h"

namespace tare {
namespace {

using testing::HasSubstr;

class MixedPrecision : public WideJobTest {
 protected:
  MixedPrecision() {
    write_windows(data_, random_windows({64, 64, 64}));
    options_.algo = "MIXED_PRECISION";
    options_.formats = {"int4_awq", "fp8", "w4a8_awq"};
    options_.bits = 5.8;
    options_.method = "max";
  }

  Field mix() const { return json_of(report_)["mixed_precision"]; }

  // Beside the KL that `eval` finds with only that group quantized.
  void expect_true_divergence(const std::string& group, const std::string& algo, double tolerance) {
    QuantizeOptions alone = options_;
    alone.algo = "";
    alone.formats = {};
    alone.bits = 0;
    alone.output = scratch_ / "alone";
    alone.overwrite = true;
    alone.layout = json_of(report_)["layout"].string();
    alone.recipe = scratch_.write("alone.yaml", fmt::format("rules: [{{match: {}, quant_algo: {}}}]\n", group, algo));
    quantize(alone);
    EXPECT_NEAR(mix()["groups"][group]["kl"][algo].number() / score(alone.output, source_), 1, tolerance)
        << group << algo;
  }
};

TEST_F(MixedPrecision, CountsBitsAsModelOptDoesAndAsTheyAreOnDisk) {
  options_.layout = "modelopt";
  const TinyCheckpoint result = quantized();
  double weights = 0;
  double nominal = 0;
  double stored = 0;
  for (const auto& [name, tensor] : result.tensors) {
    if (name.find("_proj.") == std::string::npos && name != "lm_head.weight") continue;
    stored += 8 * static_cast<double>(tensor.bytes.size());
    if (!name.ends_with(".weight")) continue;
    weights += static_cast<double>(element_count(model_.tensors.at(name).shape));
    nominal += 8 * static_cast<double>(tensor.bytes.size());
  }
  EXPECT_DOUBLE_EQ(mix()["nominal_bits"].number(), nominal / weights);
  EXPECT_DOUBLE_EQ(mix()["stored_bits"].number(), stored / weights);
  EXPECT_LE(nominal / weights, 5.8);
  EXPECT_GT(nominal / weights, 5.4);
  EXPECT_EQ(json_of(report_)["quantization"]["quant_algo"].string(), "MIXED_PRECISION");
  EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
}

TEST_F(MixedPrecision, MeasuresWhatEvalFindsInADeepModel) {
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 10)")).write(source_);
  write_windows(data_, random_windows({2, 64, 64}));  // A short record must not shorten the others.
  options_.formats = {"NVFP4", "FP8"};
  options_.bits = 7;
  quantized();
  EXPECT_EQ(mix()["groups"].members().size(), 40);
  for (const char* group :
       {"model.layers.0.self_attn.o_proj", "model.layers.4.mlp.down_proj", "model.layers.9.mlp.down_proj"}) {
    expect_true_divergence(group, "NVFP4", 0.02);
    expect_true_divergence(group, "FP8", 0.35);
  }
}

TEST_F(MixedPrecision, TakesALayersExpertsAsOneGroup) {
  TinyCheckpoint::random(
      tiny_config("qwen3_moe", R"("num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32)"))
      .write(source_);
  options_.formats = {"W4A16_NVFP4", "FP8"};
  options_.bits = 8;
  quantized();
  EXPECT_EQ(mix()["groups"].members().size(), 6);
  expect_true_divergence("model.layers.1.mlp.experts", "W4A16_NVFP4", 0.25);
  EXPECT_THAT(report_.warnings, testing::IsEmpty());
}

TEST_F(MixedPrecision, TheSavedRecipeGivesTheSameCheckpoint) {
  options_.method = "";
  options_.kv_cache = "FP8";
  options_.group_size = 64;
  options_.exclude = {"layers.0.self_attn.o_proj"};
  options_.bits = 7;
  quantized();
  auto expected = repeatable_files_in(out_);
  const Path recipe = scratch_.write("saved.yaml", expected.at("tare_recipe.yaml"));
  expected.erase("tare_recipe.yaml");
  options_ = {.model = source_,
              .output = out_,
              .recipe = recipe,
              .calib = data_,
              .calib_samples = 3,
              .common = options_.common};
  EXPECT_EQ(quantized().tensors.at("model.layers.0.self_attn.o_proj.weight").dtype, DType::kBf16);
  EXPECT_TRUE(repeatable_files_in(out_) == expected);
}

TEST_F(MixedPrecision, ErrorFallsAsTheBudgetGrows) {
  double before = INFINITY;
  for (const double bits : {4.5, 5.8, 7.5, 12.0}) {
    options_.bits = bits;
    quantized();
    const double divergence = score(out_, source_);
    EXPECT_LT(divergence, before) << bits;
    before = divergence;
  }
}

TEST_F(MixedPrecision, SpillingChangesNoResult) {
  quantized();
  const std::string expected = dump_json(mix().json());
  options_.dry_run = true;
  const int64_t peak = json_of(quantize(options_))["peak_memory"].integer();
  options_.dry_run = false;
  options_.common.max_memory = std::to_string(peak - (10 * 2048 * 128 * 4) + 300'000);  // Of ten streams.
  quantized();
  EXPECT_EQ(dump_json(mix().json()), expected);
}

TEST_F(MixedPrecision, ABudgetOutOfReachIsRefusedWithTheRange) {
  // The head has 12,288 of the 405,504 weights.
  for (const bool dry_run : {false, true}) {
    options_.dry_run = dry_run;
    for (const double bits : {4.36, 16.0}) {
      options_.bits = bits;
      EXPECT_THAT(refusal(), HasSubstr("give at least 4.37 and less than 16"));
    }
  }
  options_.bits = 4.37;
  EXPECT_NEAR(json_of(quantize(options_))["mixed_precision"]["nominal_bits"].number(), 4 + (12.0 * 12288 / 405504),
              1e-9);
}

TEST_F(MixedPrecision, OptionsThatDoNotFitAreRefused) {
  const QuantizeOptions good = options_;
  const auto refused = [&](const auto& change) {
    options_ = good;
    change();
    return refusal();
  };
  EXPECT_THAT(refused([&] { options_.formats = {}; }), HasSubstr("needs formats"));
  EXPECT_THAT(refused([&] { options_.formats = {"FP8", "INT5"}; }), HasSubstr("\"INT5\" is not one"));
  EXPECT_THAT(refused([&] { options_.bits = NAN; }), HasSubstr("needs a budget"));
  EXPECT_THAT(refused([&] { options_.algo = "FP8"; }), HasSubstr("are for MIXED_PRECISION"));
  EXPECT_THAT(refused([&] { options_.calib = "none"; }), HasSubstr("needs text"));
  EXPECT_THAT(refused([&] { options_.layout = "awq"; }), HasSubstr("cannot hold"));
  EXPECT_THAT(refused([&] { options_.target = "sglang"; }), HasSubstr("does not load this mix"));
}

}  // namespace
}  // namespace tare
