#include "job_test.h"

namespace tare {
namespace {

using testing::Contains;
using testing::HasSubstr;

class Solving : public JobTest {
 protected:
  Solving() {
    write_windows(data_, random_windows(std::vector<int64_t>(24, 64)));
    options_.calib_samples = 24;
  }

  // On other tokens than it is calibrated on.
  double held_out_kl(const std::string& method) {
    options_.method = method;
    quantized();
    EvaluateOptions options = evaluation(out_, source_);
    options.data = write_windows(scratch_ / "other.jsonl", random_windows(std::vector<int64_t>(24, 64), 96, 2));
    return json_of(evaluate(options))["score"].number();
  }
};

TEST_F(Solving, BeatsMseWithTheSameTensorsInEachKindOfBlock) {
  options_.algo = "W4A16_NVFP4";
  for (const Json& config :
       {tiny_config("llama"), tiny_config("gemma2"), tiny_config("opt", R"("do_layer_norm_before": false)"),
        tiny_config("gpt2", R"("n_embd": 32, "n_layer": 2, "n_head": 4)"),
        tiny_config("mixtral", R"("num_local_experts": 4, "num_experts_per_tok": 2)")}) {
    SCOPED_TRACE(dump_json(*find_member(config, "model_type")));
    TinyCheckpoint::random(config).write(source_);
    const double plain = held_out_kl("mse");
    const TinyCheckpoint before = TinyCheckpoint::read(out_);
    EXPECT_LT(held_out_kl("best"), 0.97 * plain);
    const TinyCheckpoint after = TinyCheckpoint::read(out_);
    EXPECT_EQ(after.tensors.size(), before.tensors.size());
    for (const auto& [name, tensor] : before.tensors) EXPECT_EQ(after.tensors.at(name).shape, tensor.shape) << name;
    const Report verdict = verify({.checkpoint = out_, .against = source_});
    EXPECT_TRUE(verdict.passed) << verdict.summary;
  }
}

TEST_F(Solving, SpillingChangesNoResult) {
  options_.method = "gptq";
  const TinyCheckpoint expected = quantized();
  options_.dry_run = true;
  const int64_t peak = json_of(quantize(options_))["peak_memory"].integer();
  options_.dry_run = false;
  options_.common.max_memory = std::to_string(peak - 500'000);  // The three streams take 590 KB.
  EXPECT_TRUE(quantized().tensors == expected.tensors);
}

// Gate and up have two bands each, and are one slab on 16 threads and four slabs on one.
TEST_F(Solving, ThreadsChangeNoByteOfMatricesWithSeveralBands) {
  TinyCheckpoint::random(
      tiny_config("llama", R"("hidden_size": 1024, "intermediate_size": 4112, "num_hidden_layers": 1)"))
      .write(source_);
  options_.algo = "NVFP4";
  options_.method = "gptq";
  options_.exclude = {"*self_attn*", "*down_proj"};
  options_.calib_samples = 3;
  const TinyCheckpoint expected = quantized();
  for (const int threads : {2, 16}) {
    options_.common.threads = threads;
    EXPECT_TRUE(quantized().tensors == expected.tensors) << threads;
  }
}

TEST_F(Solving, ThreadsChangeNoByteInAnyKindOfBlock) {
  options_.algo = "NVFP4";
  options_.method = "gptq";
  for (const Json& config : {tiny_config("llama", R"("hidden_size": 288, "intermediate_size": 528)"),
                             tiny_config("mixtral", R"("num_local_experts": 4, "num_experts_per_tok": 2)")}) {
    TinyCheckpoint::random(config).write(source_);
    options_.common.threads = 1;
    const TinyCheckpoint expected = quantized();
    options_.common.threads = 16;
    EXPECT_TRUE(quantized().tensors == expected.tensors);
  }
}

TEST_F(Solving, WhatFallsBackIsNamed) {
  options_.method = "gptq";
  TinyTensor& gain = model_.tensors.at("model.layers.1.post_attention_layernorm.weight");
  std::ranges::fill(gain.bytes, std::byte{0});
  model_.write(source_);
  quantized();
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("singular Hessian: model.layers.1.mlp.gate_proj")));
  EXPECT_EQ(json_of(report_)["unsolved"]["singular"].items().size(), 3);

  TinyCheckpoint::random(tiny_config("llama4_text", R"("num_local_experts": 4, "intermediate_size_mlp": 48)"))
      .write(source_);
  options_.calib_samples = 1;
  quantized();
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("fewer than 32 calibration tokens reached them: model.layers.")));
  for (const Field& name : json_of(report_)["unsolved"]["few_tokens"].items())
    EXPECT_THAT(name.string(), HasSubstr(".experts."));
  EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
}

TEST_F(Solving, OnlyABlocksLastSiteIsRepairedAfterRoundedInputs) {
  const std::string recipe = scratch_.write("recipe.yaml", "steps: {repair: false}\n");
  options_.layout = "modelopt";
  for (const auto& [algo, repairs] : {std::pair("W4A16_NVFP4", true), {"NVFP4", false}}) {
    options_.algo = algo;
    options_.recipe = "";
    const TinyCheckpoint usual = quantized();
    options_.recipe = recipe;
    EXPECT_EQ(quantized().tensors != usual.tensors, repairs) << algo;
  }
  // Gemma normalizes a block's output, so there `residual_repair` does not take the last site's repair over.
  TinyCheckpoint::random(tiny_config("gemma2")).write(source_);
  const TinyCheckpoint unrepaired = quantized();
  options_.recipe = "";
  const TinyCheckpoint repaired = quantized();
  for (const auto& [linear, changes] : {std::pair("q_proj", false), {"o_proj", true}}) {
    const std::string name = fmt::format("model.layers.0.self_attn.{}.weight", linear);
    EXPECT_EQ(repaired.tensors.at(name) != unrepaired.tensors.at(name), changes) << name;
  }
}

TEST_F(Solving, ARecipeSwitchesEachStep) {
  TinyCheckpoint::random(tiny_config("opt")).write(source_);
  const std::vector<std::string> steps{"solver",        "second_sweep", "repair",   "residual_repair",
                                       "token_weights", "smoothing",    "rotation", "centering"};
  const auto without = [&](const std::string& left_out) {
    std::string text = "steps:\n";
    for (const std::string& step : steps) text += fmt::format("  {}: {}\n", step, step != left_out);
    options_.recipe = scratch_.write("recipe.yaml", text);
    return quantized();
  };
  const TinyCheckpoint all = without("");
  EXPECT_EQ(dump_json(json_of(report_)["steps"].json()), dump_json(steps));
  for (const std::string& step : steps) {
    EXPECT_EQ(without(step).tensors == all.tensors, step == "repair") << step;  // See the test above.
    EXPECT_THAT(dump_json(json_of(report_)["steps"].json()), testing::Not(HasSubstr(dump_json(step))));
    const Report verdict = verify({.checkpoint = out_, .against = source_});
    EXPECT_TRUE(verdict.passed) << step << verdict.summary;
  }
  options_.recipe = scratch_.write("recipe.yaml", "steps: {rotaton: true}\n");
  EXPECT_THAT(refusal(), HasSubstr("steps.rotaton"));
}

TEST_F(Solving, ARecipeMayStillNameChannelOrder) {
  TinyCheckpoint::random(tiny_config("opt")).write(source_);
  const TinyCheckpoint usual = quantized();
  options_.recipe = scratch_.write("recipe.yaml", "steps: {channel_order: true}\n");
  EXPECT_TRUE(quantized().tensors == usual.tensors);
  EXPECT_THAT(report_.json, HasSubstr("channel_order is left out"));
}

TEST_F(Solving, VerifyFindsAStepThatIsOnlyHalfDone) {
  model_ = TinyCheckpoint::random(tiny_config("opt"));
  model_.write(source_);
  options_.kv_cache = "";
  options_.recipe = scratch_.write("recipe.yaml", "rounding: false\ntransforms: true\nsteps: {smoothing: false}\n");
  TinyCheckpoint whole = quantized();
  // Checkpoints of release 0.1 may also have an MLP's channels in another order. Here each moves by five places.
  for (const char* leaf : {"fc1.weight", "fc1.bias", "fc2.weight"}) {
    TinyTensor& tensor = whole.tensors.at(fmt::format("model.decoder.layers.1.{}", leaf));
    const int64_t run = std::ssize(tensor.bytes) / (leaf[2] == '2' ? tensor.shape[0] : 1);
    for (auto first = tensor.bytes.begin(); first != tensor.bytes.end(); first += run)
      std::rotate(first, first + (5 * run / 48), first + run);
  }
  const Report verdict = verify({.checkpoint = whole.write(scratch_ / "whole"), .against = source_});
  EXPECT_TRUE(verdict.passed) << verdict.summary;
  EXPECT_THAT(verdict.json, HasSubstr("rotated, reordered or shifted"));
  for (const char* leaf :
       {"self_attn.v_proj.weight", "self_attn.v_proj.bias", "self_attn.out_proj.weight", "self_attn.out_proj.bias",
        "self_attn_layer_norm.bias", "self_attn.k_proj.bias", "fc1.weight", "fc1.bias", "fc2.weight"}) {
    const std::string name = fmt::format("model.decoder.layers.1.{}", leaf);
    TinyCheckpoint broken = whole;
    broken.tensors.at(name) = model_.tensors.at(name);
    EXPECT_FALSE(verify({.checkpoint = broken.write(scratch_ / "broken"), .against = source_}).passed) << leaf;
  }
}

TEST_F(Solving, VerifyLooksAtAllOfAFusedBias) {
  TinyCheckpoint::random(tiny_config("gpt2", R"("n_embd": 32, "n_layer": 2, "n_head": 4)")).write(source_);
  options_.transforms = true;
  TinyCheckpoint broken = quantized();
  TinyTensor& bias = broken.tensors.at("transformer.h.1.attn.c_attn.bias");
  std::vector<float> values = bias.values();
  values[0] += 5;  // Of a query.
  bias = TinyTensor::of(values, bias.shape, bias.dtype);
  EXPECT_FALSE(verify({.checkpoint = broken.write(scratch_ / "broken"), .against = source_}).passed);
}

TEST_F(Solving, VerifyPassesASourceThatIsTransformedAgain) {
  for (const auto& [family, algo, method] : {std::tuple("opt", "FP8", "best"), {"llama", "NVFP4_AWQ", "awq"}}) {
    TinyCheckpoint::random(tiny_config(family)).write(source_);
    QuantizeOptions first = options_;
    first.model = source_;
    first.output = options_.model = scratch_ / family;
    first.algo = algo;
    first.method = method;
    first.transforms = options_.transforms = true;
    quantize(first);
    quantized();
    const Report verdict = verify({.checkpoint = out_, .against = first.output});
    EXPECT_TRUE(verdict.passed) << verdict.summary;
  }
}

TEST_F(Solving, BestAddsNoTensorWithoutItsSolver) {
  options_.algo = "W8A8_SQ_PER_CHANNEL";
  options_.layout = "modelopt";
  options_.recipe = scratch_.write("recipe.yaml", "steps: {solver: false}\n");
  EXPECT_FALSE(quantized().tensors.contains("model.layers.0.mlp.down_proj.pre_quant_scale"));
}

TEST_F(Solving, BestMakesDoWithoutATokenizerWhereNoScaleNeedsText) {
  options_ = {.model = source_, .output = out_, .algo = "W4A16_NVFP4", .common = options_.common};
  quantized();
  EXPECT_EQ(json_of(report_)["method"].string(), "mse");
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("no tokenizer")));
}

}  // namespace
}  // namespace tare
