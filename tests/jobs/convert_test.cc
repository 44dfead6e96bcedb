#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class Convert : public WideJobTest {
 protected:
  void make(const std::string& algo, const std::string& layout) {
    options_.algo = algo;
    options_.layout = layout;
    quantized();
  }

  Path converted(const Path& from, const std::string& layout) {
    const Path to = scratch_ / fmt::format("converted-{}", ++count_);
    report_ = convert({.checkpoint = from, .output = to, .layout = layout});
    const Report verdict = verify({.checkpoint = to});
    EXPECT_TRUE(verdict.passed) << verdict.summary;
    return to;
  }

  std::string refused(const std::string& layout) {
    const auto before = files_in(scratch_.folder());
    std::string message = error_of([&] { convert({.checkpoint = out_, .output = scratch_ / "no", .layout = layout}); });
    EXPECT_TRUE(files_in(scratch_.folder()) == before);
    return message;
  }

  int count_ = 0;
};

TEST_F(Convert, ThereAndBackGivesTheSameTensors) {
  TinyCheckpoint::random(model_.config, DType::kF16).write(source_);
  options_.group_size = 0;
  for (const auto& [algo, from, to] :
       std::vector<std::array<std::string, 3>>{{"W4A16_AWQ", "awq", "gptq"},
                                               {"W4A16_AWQ", "awq", "compressed-tensors"},
                                               {"W4A16_AWQ", "awq", "llm-awq"},
                                               {"W4A16", "gptq", "modelopt"},
                                               {"W4A16", "gptq", "awq"},
                                               {"W8A16", "gptq", "compressed-tensors"},
                                               {"NVFP4", "compressed-tensors", "modelopt"},
                                               {"FP8", "compressed-tensors", "fp8"},
                                               {"FP8", "modelopt", "fp8"},
                                               {"FP8_BLOCK_SCALES", "fp8", "modelopt"},
                                               {"W4A16_MXFP4", "modelopt", "compressed-tensors"},
                                               {"MXFP8", "compressed-tensors", "modelopt"}}) {
    SCOPED_TRACE(fmt::format("{} from {} to {}", algo, from, to));
    options_.kv_cache = algo == "FP8" ? "FP8" : "";
    make(algo, from);
    const Path there = converted(out_, to);
    EXPECT_EQ(json_of(report_)["largest_scale_change"].number(), 0);
    EXPECT_LT(score(there, out_), options_.kv_cache.empty() && algo != "NVFP4" && algo != "MXFP8" ? 1e-9 : 5e-3);
    const TinyCheckpoint back = TinyCheckpoint::read(converted(there, from));
    for (const auto& [name, tensor] : TinyCheckpoint::read(out_).tensors) {
      if (name.ends_with("global_scale")) {
        EXPECT_FLOAT_EQ(back.scalar(name), tensor.values()[0]);
      } else {
        EXPECT_TRUE(back.tensors.at(name) == tensor) << name;
      }
    }
  }
}

TEST_F(Convert, Nvfp4KeepsItsBytesAndTakesTheReciprocalOfItsGlobalScale) {
  make("NVFP4", "modelopt");
  const TinyCheckpoint before = TinyCheckpoint::read(out_);
  const Path folder = converted(out_, "compressed-tensors");
  const TinyCheckpoint after = TinyCheckpoint::read(folder);
  const std::string module = "model.layers.1.mlp.down_proj.";
  EXPECT_TRUE(after.tensors.at(module + "weight_packed") == before.tensors.at(module + "weight"));
  EXPECT_TRUE(after.tensors.at(module + "weight_scale") == before.tensors.at(module + "weight_scale"));
  EXPECT_FLOAT_EQ(after.scalar(module + "weight_global_scale"), 1 / before.scalar(module + "weight_scale_2"));
  EXPECT_FLOAT_EQ(after.scalar(module + "input_global_scale"), 1 / before.scalar(module + "input_scale"));
  EXPECT_FALSE(path_exists(folder / "hf_quant_config.json"));
}

TEST_F(Convert, WarnsOfANarrowerScaleWithTheSizeOfTheChange) {
  make("FP8_PER_CHANNEL_PER_TOKEN", "modelopt");
  const TinyCheckpoint before = TinyCheckpoint::read(out_);
  const TinyCheckpoint after = TinyCheckpoint::read(converted(out_, "compressed-tensors"));
  double largest = 0;
  for (const auto& [name, tensor] : before.tensors) {
    if (!name.ends_with("weight_scale")) continue;
    const std::vector<float> narrow = after.tensors.at(name).values();
    const std::vector<float> wide = tensor.values();
    for (size_t i = 0; i < wide.size(); ++i) largest = std::max(largest, std::abs((double{narrow[i]} / wide[i]) - 1));
  }
  EXPECT_GT(largest, 1e-3);
  EXPECT_DOUBLE_EQ(json_of(report_)["largest_scale_change"].number(), largest);
  EXPECT_THAT(report_.warnings, Contains(HasSubstr(fmt::format("up to {:.2g}%", 100 * largest))));
}

TEST_F(Convert, RefusesWhatTheLayoutCannotHoldAndNamesThoseThatCan) {
  make("W4A16_AWQ", "awq");
  EXPECT_THAT(refused("modelopt"), AllOf(HasSubstr("zero points"), HasSubstr("compressed-tensors, gptq")));
  make("NVFP4", "modelopt");
  EXPECT_THAT(refused("awq"), HasSubstr("cannot hold NVFP4"));
  options_.method = "awq";
  make("W4A16_AWQ", "modelopt");
  EXPECT_THAT(refused("gptq"), AllOf(HasSubstr("o_proj"), HasSubstr("scaled at run time"), HasSubstr("plain")));
  EXPECT_LT(score(converted(out_, "plain"), out_), 1e-3);
  make("W4A16", "modelopt");
  TinyCheckpoint tiny_scale = TinyCheckpoint::read(out_);
  tiny_scale.tensors.at("model.layers.0.mlp.up_proj.weight_scale").set_last(1e-9F);
  tiny_scale.write(out_);
  EXPECT_THAT(refused("gptq"), AllOf(HasSubstr("up_proj"), HasSubstr("range of F16")));
  out_ = source_;
  EXPECT_THAT(refused("awq"), HasSubstr("tare quantize"));
  EXPECT_THAT(refused("exl2"), HasSubstr("--layout"));
}

TEST_F(Convert, GptOssGoesFromMxfp4ToNvfp4AndBetweenItsLayouts) {
  TinyCheckpoint::random(
      tiny_config("gpt_oss", R"("intermediate_size": 64, "num_local_experts": 4, "num_experts_per_tok": 2)"))
      .write(source_);
  make("W4A16_MXFP4", "");
  const TinyCheckpoint released = TinyCheckpoint::read(out_);
  EXPECT_EQ(released.tensors.at("model.layers.0.mlp.experts.gate_up_proj_blocks").shape, (Shape{4, 128, 1, 16}));
  const Path stacked = converted(out_, "modelopt");
  EXPECT_EQ(score(stacked, out_), 0);
  EXPECT_TRUE(TinyCheckpoint::read(converted(stacked, "mxfp4")).tensors == released.tensors);
  const Path nvfp4 = scratch_ / "nvfp4";
  quantize({.model = out_, .output = nvfp4, .algo = "W4A16_NVFP4", .scope = "experts"});
  for (const auto& [module, error] :
       json_of(verify({.checkpoint = nvfp4, .against = out_}))["weight_errors"].members()) {
    EXPECT_LT(error.number(), 0.08) << module;
  }
}

TEST_F(Convert, TakesAnUnknownArchitectureWithItsCacheScales) {
  options_.kv_cache = "FP8";
  make("FP8", "modelopt");
  TinyCheckpoint unknown = TinyCheckpoint::read(out_);
  unknown.config["model_type"] = "newer";
  const TinyCheckpoint after = TinyCheckpoint::read(converted(unknown.write(scratch_ / "unknown"), "fp8"));
  EXPECT_EQ(after.tensors.size(), unknown.tensors.size());
  EXPECT_EQ(after.scalar("model.layers.1.self_attn.v_scale"),
            unknown.scalar("model.layers.1.self_attn.v_proj.v_scale"));
}

}  // namespace
}  // namespace tare
