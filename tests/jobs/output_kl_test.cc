#include <numeric>

#include "job_test.h"
#include "pipeline/output/layer_errors.h"
#include "report/usual_kl.h"
#include "text/byte_tokenizer.h"
#include "text/windows.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

class OutputKlTest : public JobTest {
 protected:
  void add_tokenizer(std::string_view changes = "") {
    TinyCheckpoint::random(tiny_config("llama", fmt::format(R"("vocab_size": 264, {})", changes))).write(source_);
    write_byte_tokenizer(scratch_);
    rename_path(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  }

  Field job() {
    quantized();
    return json_of(report_);
  }

  void expect_as_eval(const Field& report, EvaluateOptions same) {
    same.samples = report["kl_text"]["samples"].integer();
    same.length = report["kl_text"]["length"].integer();
    const Field measured = json_of(evaluate(same));
    EXPECT_GT(report["kl"].number(), 0);
    EXPECT_EQ(report["kl"].number(), measured["score"].number());
    EXPECT_EQ(report["top1_agreement"].number(), measured["top1_agreement"].number());
  }
};

TEST_F(OutputKlTest, IsWhatEvalFindsOnTheSameTokens) {
  add_tokenizer();
  options_.calib = "";
  options_.calib_samples = 16;
  EvaluateOptions same = evaluation(out_, source_);
  same.data = "";
  const Field report = job();
  expect_as_eval(report, same);
  EXPECT_EQ(report["kl_text"]["source"].string(), "built-in evaluation text");
  EXPECT_GT(report["usual_kl"]["most"].number(), report["usual_kl"]["least"].number());
  const std::string figure = fmt::format("{:#.3g}, and the same top-1", report["kl"].number());
  for (const std::string& text :
       {report_.summary, read_file(out_ / "tare_report.html", kMiB), read_file(out_ / "QUANTIZATION.md", kMiB)}) {
    EXPECT_THAT(text, AllOf(HasSubstr(figure), HasSubstr("with the default method on ")));
  }

  // A quantized source rounds its own inputs.
  rename_path(out_, scratch_ / "first");
  same.against = options_.model = scratch_ / "first";
  options_.algo = "FP8";
  expect_as_eval(job(), same);
}

TEST_F(OutputKlTest, NamesALayerThatCausesMostOfTheErrorAndWhatSparingItBuys) {
  add_tokenizer(R"("num_hidden_layers": 6)");
  options_ = {.model = source_,
              .output = out_,
              .algo = "FP8",
              .method = "max",
              .calib_samples = 512,
              .common = options_.common};
  TinyCheckpoint model = TinyCheckpoint::read(source_);
  // Two opposite weights on nearly equal inputs cancel, until those are rounded.
  const auto change = [&](const char* leaf,
                          const std::function<void(std::span<float> row, int64_t index, std::span<float> all)>& edit) {
    TinyTensor& tensor = model.tensors.at(fmt::format("model.layers.3.mlp.{}.weight", leaf));
    std::vector<float> values = tensor.values();
    for (int64_t row = 0; row < tensor.shape[0]; ++row)
      edit(std::span(values).subspan(row * tensor.shape[1], tensor.shape[1]), row, values);
    tensor = TinyTensor::of(values, tensor.shape, tensor.dtype);
  };
  for (const auto& [leaf, factor] : {std::pair("gate_proj", 1.0F), {"up_proj", 1.25F}}) {
    change(leaf, [&](std::span<float> row, int64_t index, std::span<float> all) {
      if (index == 1)
        std::ranges::transform(all.first(row.size()), row.begin(), [&](float value) { return value * factor; });
    });
  }
  change("down_proj", [](std::span<float> row, int64_t index, std::span<float> /*all*/) {
    row[1] = index % 2 == 0 ? 32 : -32;
    row[0] = -1.25F * row[1];
  });
  model.write(source_);
  write_byte_tokenizer(scratch_);
  rename_path(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  const Field report = job();
  const Field layer = report["sensitive_layer"];
  ASSERT_TRUE(layer.present());
  EXPECT_EQ(layer["module"].string(), "model.layers.3");
  EXPECT_GT(layer["share"].number(), 0.8);
  EXPECT_THAT(report_.summary, HasSubstr("with --exclude model.layers.3 the KL would be about"));
  options_.exclude = {"model.layers.3"};
  const Field spared = job();
  EXPECT_NEAR(spared["kl"].number(), layer["spared_kl"].number(), 0.01 * spared["kl"].number());
  EXPECT_LT(spared["kl"].number(), 0.2 * report["kl"].number());

  options_.exclude = {};
  options_.calib_samples = 1;
  EXPECT_FALSE(job()["sensitive_layer"].present());
}

TEST(DominantLayer, AddsOverAQuarterOfTheErrorAndThreeTimesAnEvenShare) {
  std::vector<double> errors(20);
  std::iota(errors.begin(), errors.end(), 1);
  EXPECT_FALSE(dominant_layer(errors));
  errors.back() = 25;
  EXPECT_FALSE(dominant_layer(errors));
  errors.back() = 38;
  const ErrorShare last = dominant_layer(errors).value_or(ErrorShare());
  EXPECT_EQ(last.layer, 19);
  EXPECT_EQ(last.share, 0.5);
  EXPECT_FALSE(dominant_layer(std::vector<double>{5, 6, 7, 8}));
  EXPECT_FALSE(dominant_layer(std::vector<double>(8)));
}

TEST(UsualKl, GoesByBothGridsAndJudgesWithAMargin) {
  const auto usual = [](std::string_view algo) { return usual_kl(*find_scheme(algo)); };
  EXPECT_EQ(usual("NVFP4_AWQ")->least, usual("NVFP4")->least);
  EXPECT_LT(usual("W4A16_NVFP4")->most, usual("NVFP4")->least);
  EXPECT_NE(usual("W4A16_NVFP4")->most, usual("W4A16_MXFP4")->most);
  EXPECT_FALSE(usual("W8A8_SQ_PER_CHANNEL"));
  const auto line = [](double kl, int tokens) {
    const std::string report = fmt::format(R"({{"kl": {}, "kl_text": {{"tokens": {}}}, "quantization": {{}},
        "usual_kl": {{"least": 0.1, "most": 0.2, "models": ["A", "B"]}}}})",
                                           kl, tokens);
    return usual_kl_fact({parse_json(report, JsonSyntax::kStrict, "report"), "report"});
  };
  EXPECT_EQ(line(0.25, 999), "0.10 to 0.20 with the default method on A, B; this is about usual");
  EXPECT_THAT(line(0.05, 999), HasSubstr("is lower"));
  EXPECT_THAT(line(0.4, 999), HasSubstr("is higher"));
  EXPECT_THAT(line(0.7, 999), HasSubstr("far higher"));
  EXPECT_THAT(line(0.7, 99), HasSubstr("too few tokens"));
}

TEST_F(OutputKlTest, FollowsTheEngineOnTheGpu) {
  add_tokenizer(R"("hidden_size": 128, "intermediate_size": 128, "head_dim": 32)");
  options_.kv_cache = "";
  EvaluateOptions same = evaluation(out_, source_);
  same.data = "";
  same.target = "vllm";
  same.gpu = options_.gpu = "L4";
  const Field report = job();
  EXPECT_EQ(report["computed_as"].string(), "vLLM on L4");
  expect_as_eval(report, same);
}

TEST_F(OutputKlTest, TakesMoreTokensForMoreWork) {
  add_tokenizer();
  options_.calib = "";
  options_.calib_samples = 128;
  const int64_t solved = job()["kl_text"]["tokens"].integer();
  options_.method = "max";
  const int64_t cheap = job()["kl_text"]["tokens"].integer();
  // A token costs it two passes, where this job has one.
  EXPECT_LT(2 * cheap, 0.1 * 128 * 64);
  EXPECT_GT(solved, 2 * cheap);
}

TEST_F(OutputKlTest, AvoidsTheCalibrationText) {
  const TokenWindows windows = random_windows({32, 32, 32, 32});
  write_windows(data_, windows);
  const Field drawn = job()["kl_text"];
  EXPECT_EQ(drawn["source"].string(), "later windows of the calibration file");
  EXPECT_EQ(drawn["samples"].integer(), 1);

  options_.calib_reading.order = "first";
  EvaluateOptions same = evaluation(out_, source_);
  same.data = write_windows(scratch_ / "rest.jsonl", {windows[3]});
  const Field report = job();
  EXPECT_EQ(report["kl_text"]["source"].string(), "later windows of the calibration file");
  EXPECT_FALSE(report["usual_kl"].present());
  expect_as_eval(report, same);

  write_windows(data_, {windows[0], windows[1], windows[2], windows[1]});
  EXPECT_EQ(job()["kl_text"]["source"].string(), "random token ids");

  add_tokenizer();
  options_.calib = scratch_.write("same.txt", builtin_text(BuiltinText::kEvaluation).substr(7));
  options_.calib_samples = 16;
  EXPECT_EQ(job()["kl_text"]["source"].string(), "later windows of the calibration file");
}

TEST_F(OutputKlTest, IsLeftOutWhereNoModelRunsOrPredicts) {
  options_.calib = "none";
  EXPECT_FALSE(job()["kl"].exists());
  EXPECT_THAT(report_.summary, Not(HasSubstr("KL")));
  options_.calib = data_;
  model_.tensors.erase("lm_head.weight");
  model_.config["architectures"] = JsonArray{"LlamaModel"};
  model_.write(source_);
  EXPECT_FALSE(job()["kl"].exists());
  EXPECT_THAT(report_.warnings, Not(Contains(HasSubstr("KL"))));
}

TEST_F(OutputKlTest, CannotCostTheJob) {
  const TinyCheckpoint whole = quantized();
  // The staged weights vanish for as long as they are measured.
  const Path staged = out_ / ".tare-staging/files/model.safetensors";
  const std::string bytes = read_file(out_ / "model.safetensors", kMiB);
  options_.common.progress = [&](const ProgressUpdate& update) {
    if (update.task == "running the output and its source" && update.fraction == 0)
      std::filesystem::resize_file(staged, 0);
  };
  inject_file_fault([&](std::string_view /*operation*/, const Path& path) {
    if (path.filename() == "tare_report.json" && is_file(staged) && File::open(staged).size() == 0) {
      write_file(staged, bytes);
    }
    return 0;
  });
  EXPECT_TRUE(quantized().tensors == whole.tensors);
  EXPECT_FALSE(json_of(report_)["kl"].exists());
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("its KL was not measured")));
}

TEST_F(OutputKlTest, CanBeInterruptedAndResumed) {
  const double unbroken = job()["kl"].number();
  remove_path(out_);
  options_.common.progress = [](const ProgressUpdate& update) {
    if (update.task == "scoring") throw std::runtime_error("stop");
  };
  EXPECT_THROW(quantize(options_), std::runtime_error);
  EXPECT_FALSE(path_exists(out_ / "config.json"));
  options_.common.progress = nullptr;
  const Field resumed = json_of(quantize(options_));
  EXPECT_EQ(resumed["resumed_layers"].integer(), 1);
  EXPECT_EQ(resumed["kl"].number(), unbroken);
}

}  // namespace
}  // namespace tare
