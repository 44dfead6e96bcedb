// W3A16 and W2A16, through the commands.
#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class LowBits : public WideJobTest {
 protected:
  LowBits() { options_.algo = "W3A16"; }

  void use_model(std::string_view family, const std::string& shape) {
    remove_path(source_);
    TinyCheckpoint::random(tiny_config(family, shape)).write(source_);
  }

  Field plan() {
    QuantizeOptions dry = options_;
    dry.dry_run = true;
    report_ = quantize(dry);
    return json_of(report_);
  }

  void expect_sound(const Path& folder) const {
    for (const Path& against : {Path(), source_}) {
      const Report verdict = verify({.checkpoint = folder, .against = against, .common = options_.common});
      EXPECT_TRUE(verdict.passed) << verdict.summary;
    }
  }
};

TEST_F(LowBits, EachBitLessCostsMoreAndTheSolverWinsSomeBack) {
  options_.calib = write_windows(scratch_ / "other.jsonl", random_windows({64, 64, 64}, 96, 2));
  double previous = 0;
  for (const char* algo : {"W4A16", "W3A16", "W2A16"}) {
    SCOPED_TRACE(algo);
    options_.algo = algo;
    options_.method = "max";
    quantized();
    expect_sound(out_);
    const double rounded = score(out_, source_);
    options_.method = "";
    options_.transforms = !options_.transforms;
    quantized();
    expect_sound(out_);
    EXPECT_THAT(score(out_, source_), AllOf(testing::Gt(1.5 * previous), testing::Lt(rounded)));
    previous = score(out_, source_);
  }
}

TEST_F(LowBits, ConvertBetweenBothLayoutsAndNoOther) {
  use_model("llama", R"("hidden_size": 96, "intermediate_size": 160, "head_dim": 32)");
  options_.method = "mse";
  for (const char* algo : {"W3A16", "W2A16"}) {
    options_.algo = algo;
    const TinyCheckpoint first = quantized();
    convert({.checkpoint = out_, .output = scratch_ / "gptq", .layout = "gptq", .overwrite = true});
    expect_sound(scratch_ / "gptq");
    const Path back = scratch_ / "back";
    convert({.checkpoint = scratch_ / "gptq", .output = back, .layout = "compressed-tensors", .overwrite = true});
    const TinyCheckpoint second = TinyCheckpoint::read(back);
    for (const char* part : {"weight_packed", "weight_zero_point"}) {
      const std::string name = std::string("model.layers.1.mlp.down_proj.") + part;
      EXPECT_TRUE(second.tensors.at(name) == first.tensors.at(name)) << algo << " " << part;
    }
    EXPECT_THAT(error_of([&] { convert({.checkpoint = out_, .output = scratch_ / "awq", .layout = "awq"}); }),
                HasSubstr("gptq"));
  }
  remove_path(out_);
  for (const char* layout : {"modelopt", "awq", "llm-awq", "fp8", "mxfp4"}) {
    options_.layout = layout;
    EXPECT_THAT(refusal(), HasSubstr("--layout compressed-tensors")) << layout;
  }
}

TEST_F(LowBits, NeedRowsOfWholeWords) {
  use_model("llama", R"("hidden_size": 64, "intermediate_size": 48, "head_dim": 32)");
  options_.group_size = 16;
  for (const char* layout : {"compressed-tensors", "gptq"}) {
    options_.layout = layout;
    options_.algo = "W3A16";
    EXPECT_THAT(refusal(), HasSubstr(" of 32")) << layout;
    options_.algo = "W2A16";
    EXPECT_EQ(plan()["layout"].string(), layout);
  }
}

TEST_F(LowBits, HaveZeroPointsUnlessATargetWouldDropThem) {
  use_model("mixtral", R"("hidden_size": 64, "intermediate_size": 64, "head_dim": 32, "num_local_experts": 4,
      "num_experts_per_tok": 2)");
  EXPECT_EQ(dump_json(plan()["engines"].json()), R"(["vllm"])");
  EXPECT_THAT(report_.summary, HasSubstr("INT3 in groups of 64, with zero points"));
  options_.target = "vllm,transformers";
  EXPECT_EQ(dump_json(plan()["engines"].json()), R"(["vllm","transformers"])");
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("no zero points")));
  options_.target = "sglang";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("Marlin kernel does not take W3A16"), HasSubstr("pass --algo")));
}

TEST_F(LowBits, MixWithOtherWidthsUnderABudget) {
  options_.algo = "MIXED_PRECISION";
  options_.formats = {"W2A16", "W3A16", "W4A16"};
  options_.bits = 3;
  options_.group_size = 32;
  quantized();
  expect_sound(out_);
  EXPECT_THAT(dump_json(json_of(report_)["engines"].json()), HasSubstr("vllm"));
  EXPECT_THAT(dump_json(json_of(report_)["quantization"].json()),
              HasSubstr(R"("quant_algo":"W3A16","group_size":32,"has_zero_point":true)"));
}

}  // namespace
}  // namespace tare
