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
        tiny_config("gpt2", R"("n_embd": 32, "n_layer": 2, "n_head": 4)")}) {
    SCOPED_TRACE(config.find("model_type")->dump());
    TinyCheckpoint::random(config).write(source_);
    const double plain = held_out_kl("mse");
    const TinyCheckpoint before = TinyCheckpoint::read(out_);
    EXPECT_LT(held_out_kl("gptq"), 0.95 * plain);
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

TEST_F(Solving, WhatFallsBackIsNamed) {
  options_.method = "gptq";
  TinyTensor& gain = model_.tensors.at("model.layers.1.post_attention_layernorm.weight");
  std::ranges::fill(gain.bytes, std::byte{0});
  model_.write(source_);
  quantized();
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("singular Hessian: model.layers.1.mlp.gate_proj")));
  TinyCheckpoint::random(tiny_config("llama4_text", R"("num_local_experts": 4, "intermediate_size_mlp": 48)"))
      .write(source_);
  quantized();
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("model.layers.{0..1}.feed_forward.experts")));
  EXPECT_EQ(json_of(report_)["method"].string(), "gptq+mse");
  EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
}

TEST_F(Solving, IsNotMixedWithSmoothing) {
  options_.recipe = scratch_.write("recipe.yaml", "method: gptq\nrules: [{match: mlp, method: awq}]\n");
  EXPECT_THAT(refusal(), HasSubstr("cannot be combined"));
}

}  // namespace
}  // namespace tare
