// --gpu, several targets, and llm-compressor's names.
#include "engines/gpu.h"
#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// Llama 3.1 70B: 141.1 GB in BF16, and 163,840 cached values per token.
constexpr const char* kSeventyBillion = R"("vocab_size": 128256, "hidden_size": 8192, "intermediate_size": 28672,
    "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 128)";

class Gpus : public WideJobTest {
 protected:
  Field plan_for(const std::string& shape, const std::string& algo, const std::string& gpu) {
    options_.model = scratch_.write("config.json", dump_json(tiny_config("llama", shape)));
    options_.algo = algo;
    options_.gpu = gpu;
    options_.dry_run = true;
    report_ = quantize(options_);
    return json_of(report_);
  }
};

TEST(GpuNames, AreTakenAsPeopleAndDriversSpellThem) {
  for (const auto& [typed, name] : {std::pair("rtx 4090", "RTX4090"),
                                    {"4090", "RTX4090"},
                                    {"NVIDIA GeForce RTX 5090", "RTX5090"},
                                    {"NVIDIA H100 80GB HBM3", "H100"},
                                    {"NVIDIA A100-SXM4-40GB", "A100-40GB"},
                                    {"a100-80gb", "A100"},
                                    {"Tesla T4", "T4"},
                                    {"A10G", "A10"},
                                    {"NVIDIA H200 NVL", "H200"},
                                    {"NVIDIA L40", "L40S"},
                                    {"AMD Instinct MI300X", "MI300X"}}) {
    ASSERT_NE(find_gpu(typed), nullptr) << typed;
    EXPECT_EQ(find_gpu(typed)->name, name);
  }
  for (const char* other : {"", "rtx", "H100 NVL", "H10", "V100"}) EXPECT_EQ(find_gpu(other), nullptr) << other;
}

TEST_F(Gpus, NarrowTheSizesToThoseThatFit) {
  EXPECT_EQ(plan_for(kSeventyBillion, "FP8", "")["tensor_parallel_sizes"].items()[0].integer(), 1);
  EXPECT_EQ(plan_for(kSeventyBillion, "FP8", "H200")["tensor_parallel_sizes"].items()[0].integer(), 1);
  EXPECT_EQ(plan_for(kSeventyBillion, "FP8", "L4")["tensor_parallel_sizes"].items()[0].integer(), 4);
  const Field plan = plan_for(kSeventyBillion, "FP8", "L40S");
  EXPECT_EQ(plan["tensor_parallel_sizes"].items()[0].integer(), 2);
  EXPECT_EQ(plan["verdicts"]["vllm"]["serve_options"].string(), "--tensor-parallel-size 2");
  EXPECT_NEAR(plan["gpu_memory"].number(), 72.66e9, 0.01e9);
  // Two cards of 48.3 GB give 83.7 GB, and a token takes 327,680 bytes.
  EXPECT_NEAR(plan["kv_cache_tokens"].number(), (83.73e9 - 72.66e9) / 327680, 100);
  EXPECT_THAT(report_.summary, AllOf(HasSubstr("host memory"), HasSubstr("GPU memory    72.7 GB of weights")));
  options_.kv_cache = "FP8";
  EXPECT_NEAR(plan_for(kSeventyBillion, "FP8", "L40S")["kv_cache_tokens"].number(),
              2 * plan["kv_cache_tokens"].number(), 2);
}

TEST_F(Gpus, NoServerIsClaimedForWhatCannotBeSplitFarEnough) {
  const std::string odd_heads =
      std::string(kSeventyBillion) + R"(, "num_attention_heads": 6, "num_key_value_heads": 2)";
  const Field plan = plan_for(odd_heads, "FP8", "L4");
  EXPECT_EQ(dump_json(plan["engines"].json()), R"(["transformers"])");
  EXPECT_EQ(dump_json(plan["tensor_parallel_sizes"].json()), "[]");
  EXPECT_THAT(plan["verdicts"]["vllm"]["reason"].string(), HasSubstr("do not fit 2 x L4"));
  options_.target = "vllm";
  EXPECT_THAT(refusal(), HasSubstr("do not fit 2 x L4"));
}

TEST_F(Gpus, ThatMultiplyInTheFormatAreNamed) {
  const auto native = [&](const char* algo) {
    return dump_json(plan_for(kSeventyBillion, algo, "")["native_gpus"].json());
  };
  EXPECT_EQ(native("NVFP4"), R"(["B200","RTX5090"])");
  EXPECT_EQ(native("FP8"), R"(["L4","L40S","H100","H200","B200","RTX4090","RTX5090","MI300X"])");
  EXPECT_EQ(native("W4A16"), "[]");
  plan_for(kSeventyBillion, "NVFP4", "H100");
  EXPECT_THAT(report_.summary, HasSubstr("not on H100"));
  plan_for(kSeventyBillion, "FP8_BLOCK", "L4");
  EXPECT_THAT(report_.summary, HasSubstr("but on L4 not in vLLM"));
}

TEST_F(Gpus, AnUnknownNameGetsTheNearest) {
  options_.gpu = "V100";  // It is no misspelt A100.
  EXPECT_THAT(refusal(), AllOf(HasSubstr("choose one of T4"), testing::Not(HasSubstr("did you mean"))));
  options_.gpu = "";
  options_.target = "vllm,sglong";
  EXPECT_THAT(refusal(), HasSubstr("did you mean \"sglang\"?"));
  options_.target = "";
  options_.algo = "fp8_dinamic";
  EXPECT_THAT(refusal(), HasSubstr("did you mean \"FP8_DYNAMIC\"?"));
  options_.algo = "INT4";
  EXPECT_THAT(refusal(), HasSubstr("did you mean \"W4A16\"?"));
  options_.algo = "W5A16";
  EXPECT_THAT(refusal(), HasSubstr("tare reads W5A16, but does not write it"));
  options_.algo = "W3A8";
  EXPECT_THAT(refusal(), HasSubstr("choose W3A16"));
}

TEST_F(Gpus, EveryTargetHasToLoadIt) {
  options_.algo = "NVFP4";
  options_.target = "vllm,trtllm";
  quantized();
  EXPECT_EQ(json_of(report_)["layout"].string(), "modelopt");
  EXPECT_TRUE(verify({.checkpoint = out_, .target = "vllm, TensorRT-LLM"}).passed);
  EXPECT_FALSE(verify({.checkpoint = out_, .target = "vllm,transformers"}).passed);
  options_.target = "vllm,transformers";
  quantized();
  EXPECT_EQ(json_of(report_)["layout"].string(), "compressed-tensors");
  remove_path(out_);
  options_.layout = "modelopt";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("transformers does not load"), HasSubstr("--layout compressed-tensors")));
}

TEST_F(Gpus, ATargetRefusesWhatIsNotKnown) {
  model_.config["model_type"] = "unheard_of";
  model_.write(source_);
  options_ = {.model = source_, .output = out_, .algo = "FP8_DYNAMIC", .target = "vllm"};
  EXPECT_THAT(refusal(), HasSubstr("it is not known whether vLLM loads"));
  options_.target = "";
  quantized();
  for (const Report& report : {report_, inspect({out_}), verify({out_})}) {
    EXPECT_EQ(dump_json(json_of(report)["engines"].json()), "[]");
    EXPECT_EQ(json_of(report)["verdicts"]["vllm"]["answer"].string(), "not known");
  }
  EXPECT_FALSE(verify({.checkpoint = out_, .target = "vllm"}).passed);
}

TEST_F(Gpus, QuantizeInspectAndVerifyAgree) {
  for (const char* algo : {"FP8", "NVFP4", "FP8_BLOCK", "W4A16_ASYM", "W8A8", "W4AFP8", "MXFP4", "W4A8_AWQ"}) {
    for (const char* gpu : {"", "T4", "H100", "B200"}) {
      options_.algo = algo;
      options_.method = "max";
      options_.gpu = gpu;
      quantized();
      for (const Report& other : {inspect({.path = out_, .gpu = gpu}), verify({.checkpoint = out_, .gpu = gpu})}) {
        for (const char* key : {"verdicts", "engines", "tensor_parallel_sizes", "gpu_memory", "native_gpus"}) {
          EXPECT_EQ(dump_json(json_of(other)[key].json()), dump_json(json_of(report_)[key].json()))
              << algo << gpu << key;
        }
      }
    }
  }
}

TEST_F(Gpus, AnExclusionThatIsLostWithdrawsTheClaim) {
  options_.algo = "FP8_DYNAMIC";
  options_.exclude = {"down_proj"};
  TinyCheckpoint output = quantized();
  Json entry = *find_member(output.config, "quantization_config");
  entry["ignore"] = JsonArray{"lm_head"};
  output.config["quantization_config"] = entry;
  output.write(out_);
  for (const Report& report : {inspect({out_}), verify({out_})}) {
    EXPECT_EQ(dump_json(json_of(report)["engines"].json()), "[]");
    EXPECT_THAT(json_of(report)["verdicts"]["vllm"]["reason"].string(), HasSubstr("down_proj"));
  }
}

TEST_F(Gpus, LlmCompressorsNamesGiveTheSameBytes) {
  options_.method = "max";
  for (const auto& [theirs, ours] : {std::pair("FP8_DYNAMIC", "FP8_PER_CHANNEL_PER_TOKEN"),
                                     {"fp8_block", "FP8_BLOCK_SCALES"},
                                     {"NVFP4A16", "W4A16_NVFP4"},
                                     {"MXFP4A16", "W4A16_MXFP4"},
                                     {"W8A8", "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN"},
                                     {"W4A16_ASYM", "W4A16_AWQ"}}) {
    options_.algo = ours;
    const TinyCheckpoint expected = quantized();
    options_.algo = theirs;
    EXPECT_TRUE(quantized().tensors == expected.tensors) << theirs;
  }
  options_.algo = "";
  options_.recipe = scratch_.write("recipe.yaml", "quant_algo: W4A16_ASYM\n");
  EXPECT_TRUE(quantized().tensors.contains("model.layers.0.mlp.up_proj.weight_zero_point"));
}

TEST_F(Gpus, LlmCompressorsOwnFormatsAreReadBackByName) {
  std::map<std::string, double> kl;
  for (const char* algo : {"W4A16", "W4AFP8", "W4A8", "W4A4", "MXFP8A16", "MXFP8", "MXFP4XFP8", "MXFP4"}) {
    options_.algo = algo;
    options_.method = "max";
    options_.layout = "compressed-tensors";
    quantized();
    EXPECT_EQ(json_of(inspect({out_}))["quant_algo"].string(), algo);
    kl[algo] = score(out_, source_);
  }
  EXPECT_NEAR(kl["W4AFP8"], kl["W4A16"], 0.3 * kl["W4A16"]);
  EXPECT_NEAR(kl["W4A8"], kl["W4A16"], 0.3 * kl["W4A16"]);
  EXPECT_GT(kl["W4A4"], 1.3 * kl["W4A16"]);
  EXPECT_LT(kl["MXFP8A16"], kl["MXFP8"]);
  EXPECT_LT(kl["MXFP4XFP8"], kl["MXFP4"]);
}

TEST_F(Gpus, W8A8LeavesTheBasisAlone) {
  options_.algo = "W8A8";
  quantized();
  EXPECT_TRUE(json_of(report_)["adapters_fit"].boolean());
}

}  // namespace
}  // namespace tare
