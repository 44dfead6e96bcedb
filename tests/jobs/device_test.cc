#include "job_test.h"
#include "support/gpu.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class OnGpu : public WideJobTest {
 protected:
  OnGpu() { options_.common.device = "cuda"; }

  void use_experts(std::string_view family) {
    TinyCheckpoint::random(tiny_config(family, R"("num_local_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 32, "intermediate_size": 32, "intermediate_size_mlp": 32, "hidden_size": 64)"))
        .write(source_);
  }

  void use_text(int64_t windows) {
    options_.calib = write_windows(scratch_ / "long.jsonl", random_windows(std::vector<int64_t>(windows, 64), 96, 2));
    options_.calib_samples = windows;
    write_windows(data_, random_windows(std::vector<int64_t>(16, 64), 96, 3));
  }

  TinyCheckpoint quantized_on(const std::string& device) {
    options_.common.device = device;
    return quantized();
  }

  double kl_after(const std::string& device) {
    quantized_on(device);
    EXPECT_EQ(json_of(report_)["device"].string(), device);
    options_.common.device = "cpu";
    return score(out_, source_);
  }

  void expect_the_cpu_because(const std::string& cause) {
    quantized_on("auto");
    EXPECT_EQ(json_of(report_)["device"].string(), "cpu");
    EXPECT_THAT(json_of(report_)["device_note"].string(), HasSubstr(cause));
    EXPECT_THAT(report_.warnings, Contains(AllOf(HasSubstr("runs on the CPU"), HasSubstr(cause))));
    remove_path(out_);
  }

  void expect_no_gpu_because(const std::string& cause) {
    expect_the_cpu_because(cause);
    options_.common.device = "cuda";
    EXPECT_THAT(error_of([&] { quantize(options_); }, Fault::kMachine), HasSubstr(cause));
  }

  TestGpu gpu_;
};

TEST_F(OnGpu, MaxGivesTheCpusBytes) {
  options_.method = "max";
  options_.calib = "none";
  options_.calib_samples = 0;
  for (const auto& [algo, layout] : {std::pair{"W4A16_NVFP4", "modelopt"},
                                     {"W4A16_NVFP4", "compressed-tensors"},
                                     {"W4A16_MXFP4", ""},
                                     {"FP8_BLOCK_SCALES", ""},
                                     {"W8A16", ""},
                                     {"W3A16", ""},
                                     {"W2A16", "gptq"},
                                     {"W4A16", "awq"},
                                     {"W4A16", "gptq"}}) {
    options_.algo = algo;
    options_.layout = layout;
    EXPECT_TRUE(quantized_on("cuda").tensors == quantized_on("cpu").tensors) << algo << " " << layout;
  }
}

TEST_F(OnGpu, TheDefaultMethodHasTheCpusKl) {
  use_text(16);
  for (const char* algo : {"W3A16", "W4A16", "W8A16"}) {
    options_.algo = algo;
    EXPECT_NEAR(kl_after("cuda:0") / kl_after("cpu"), 1, 0.03) << algo;
  }
}

TEST_F(OnGpu, TheDefaultMethodHasTheCpusKlInBf16) {
  use_text(16);
  const double wanted = kl_after("cpu");
  options_.common.compute = "";
  EXPECT_NEAR(kl_after("cuda:0") / wanted, 1, 0.03);
}

TEST_F(OnGpu, ExpertsHaveTheCpusKl) {
  use_text(16);
  options_.algo = "W4A16_NVFP4";
  options_.common.threads = 3;  // Each of three experts then has a stream.
  for (const char* family : {"qwen3_moe", "gpt_oss"}) {
    use_experts(family);
    EXPECT_NEAR(kl_after("cuda:0") / kl_after("cpu"), 1, 0.03) << family;
  }
}

TEST_F(OnGpu, TransformsAndAwqHaveTheCpusKl) {
  use_text(8);
  options_.algo = "W4A16";
  options_.method = "awq";
  options_.kv_cache = "FP8";
  EXPECT_NEAR(kl_after("cuda:0") / kl_after("cpu"), 1, 0.03);
  options_.method = "mse";
  options_.transforms = true;
  EXPECT_NEAR(kl_after("cuda:0") / kl_after("cpu"), 1, 0.03);
}

TEST_F(OnGpu, EvaluatesAndComparesAsTheCpuDoes) {
  use_experts("qwen3_moe");
  use_text(8);
  options_.algo = "W4A16_NVFP4";
  const double kl = kl_after("cpu");
  const auto compared = [&] {
    const Field report = json_of(
        compare({.model = source_, .algos = {"W4A16_NVFP4"}, .calib = options_.calib, .common = options_.common}));
    return report["candidates"].items().at(0)["kl"].number();
  };
  const double tried = compared();
  options_.common.device = "cuda";
  EXPECT_NEAR(score(out_, source_), kl, 1e-3 * kl);
  EXPECT_NEAR(compared(), tried, 0.03 * tried);
}

TEST_F(OnGpu, MixesFormatsAsTheCpuDoes) {
  options_.algo = "MIXED_PRECISION";
  options_.formats = {"W4A16_NVFP4", "FP8"};
  options_.bits = 6;
  const auto recipe_on = [&](const std::string& device) {
    quantized_on(device);
    return dump_json(json_of(report_)["quantization"].json());
  };
  EXPECT_EQ(recipe_on("cuda"), recipe_on("cpu"));
}

TEST_F(OnGpu, ActivationsBeyondItsMemoryChangeNoByte) {
  use_experts("qwen3_moe");
  use_text(24);
  gpu_.emulate("GPUS", 1);
  const TinyCheckpoint roomy = quantized();
  options_.dry_run = true;
  const int64_t peak = json_of(quantize(options_))["peak_device_memory"].integer();
  options_.dry_run = false;
  gpu_.emulate("MEMORY", peak - 1'400'000);  // Of 1.97 MB of activations, one store and a part of the next remain.
  EXPECT_TRUE(quantized().tensors == roomy.tensors);
}

TEST_F(OnGpu, AutoTakesIt) {
  quantized_on("auto");
  EXPECT_EQ(json_of(report_)["device"].string(), "cuda:0");
  EXPECT_THAT(report_.summary, HasSubstr("cuda:0 ("));
}

TEST_F(OnGpu, AutoPassesOverOneThatMiscomputes) {
  gpu_.emulate("MISCOMPUTES", 1);
  expect_no_gpu_because("does not compute what the CPU does, in products");
}

TEST_F(OnGpu, AutoPassesOverAnOldOne) {
  gpu_.emulate("CAPABILITY", 75);
  expect_no_gpu_because("compute capability 7.5");
}

TEST_F(OnGpu, AutoPassesOverAnOldDriver) {
  gpu_.emulate("OLD_DRIVER", 1);
  expect_no_gpu_because("driver is too old");
}

TEST_F(OnGpu, AutoPassesOverOneWithoutRoom) {
  gpu_.emulate("MEMORY", 500'000'000);
  expect_no_gpu_because("has only 500 MB free");
}

TEST_F(OnGpu, AutoKeepsToASmallCapOnMemory) {
  options_.common.max_memory = "1G";
  expect_the_cpu_because("--max-memory");
}

TEST_F(OnGpu, AutoDoesNotWarnWhereThereIsNone) {
  gpu_.emulate("GPUS", 0);
  quantized_on("cpu");
  const std::vector<std::string> usual = report_.warnings;
  quantized_on("auto");
  EXPECT_EQ(report_.warnings, usual);
  EXPECT_THAT(report_.summary, HasSubstr("cpu (CUDA finds no GPU)"));
}

TEST_F(OnGpu, RefusesADeviceThatIsNotThere) {
  gpu_.emulate("GPUS", 2);
  options_.common.device = "cuda:2";
  EXPECT_THAT(refusal(Fault::kMachine), HasSubstr("no GPU number 2"));
  for (const char* name : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    options_.common.device = name;
    EXPECT_THAT(refusal(), HasSubstr("names no device"));
  }
  quantized_on("CUDA:1");
  EXPECT_EQ(json_of(report_)["device"].string(), "cuda:1");
}

TEST_F(OnGpu, ARunResumesOnTheCpuAfterItIsLostOrFull) {
  for (const auto& [fault, words] : {std::pair{"LOST_AFTER", "the GPU has failed"}, {"FULL_AFTER", "out of memory"}}) {
    gpu_.emulate("GPUS", 1);
    QuantizeOptions failing = options_;
    failing.common.device = "cuda";
    failing.common.progress = [&](const ProgressUpdate& update) {
      if (update.task == "quantizing" && update.fraction > 0.6) gpu_.emulate(fault, 0);
    };
    EXPECT_THAT(error_of([&] { quantize(failing); }, Fault::kMachine),
                AllOf(HasSubstr(words), HasSubstr("--device cpu")));
    gpu_.emulate(fault, INT64_MAX);
    options_.common.device = "cpu";
    EXPECT_EQ(json_of(quantize(options_))["resumed_layers"].integer(), 1);
    EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
    remove_path(out_);
  }
}

TEST_F(OnGpu, A70bModelIsPlannedWithin24Gb) {
  gpu_.emulate("MEMORY", 23'000'000'000);
  options_ = {.model = scratch_.write("config.json", dump_json(tiny_config("llama", R"("hidden_size": 8192,
                  "intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128,
                  "num_hidden_layers": 80, "vocab_size": 128256, "max_position_embeddings": 8192,
                  "torch_dtype": "bfloat16")"))),
              .algo = "NVFP4",
              .dry_run = true,
              .common = {.max_memory = "64G", .device = "cuda"}};
  const Field report = json_of(quantize(options_));
  EXPECT_EQ(report["device"].string(), "cuda:0");
  EXPECT_LE(report["peak_device_memory"].integer(), 23'000'000'000);
}

}  // namespace
}  // namespace tare
