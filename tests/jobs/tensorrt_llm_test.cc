// TensorRT-LLM's loader cannot be run, so these hold tare to what is read from its source.
#include "job_test.h"

namespace tare {
namespace {

using testing::HasSubstr;

constexpr std::string_view kShape = R"("hidden_size": 128, "intermediate_size": 256, "head_dim": 64,
    "num_local_experts": 2, "num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 128,
    "n_routed_experts": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1, "q_lora_rank": 128,
    "kv_lora_rank": 128, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 32,)";

class TensorRtLlm : public WideJobTest {
 protected:
  TensorRtLlm() { options_.layout = "modelopt"; }

  void use(std::string_view family, std::string_view changes = "") {
    model_ = TinyCheckpoint::random(tiny_config(family, fmt::format("{} {}", kShape, changes)));
    model_.write(source_);
  }

  // "loads", or else the reason.
  static std::string answer_in(const Report& report) {
    const Field verdict = json_of(report)["verdicts"]["trtllm"];
    return verdict["answer"].string() == "loads" ? "loads" : verdict["reason"].string();
  }

  std::string answer_for(const std::string& algo) {
    options_.algo = algo;
    options_.dry_run = true;
    report_ = quantize(options_);
    options_.dry_run = false;
    return answer_in(report_);
  }
};

TEST_F(TensorRtLlm, Int4HasAPreScaleOnEachUnfusedLinearUnderEveryMethod) {
  options_.algo = "W4A16_AWQ";
  for (const char* method : {"best", "gptq", "mse", "max"}) {
    options_.method = method;
    const TinyCheckpoint output = quantized();
    EXPECT_EQ(answer_in(report_), "loads");
    for (const std::string linear : {"self_attn.o_proj", "mlp.down_proj"}) {
      EXPECT_THAT(output.tensors.at("model.layers.1." + linear + ".pre_quant_scale").values(), testing::Each(1));
    }
    EXPECT_FALSE(output.tensors.contains("model.layers.1.mlp.up_proj.pre_quant_scale"));
  }
  TinyCheckpoint bare = TinyCheckpoint::read(out_);
  const double kl = score(out_, source_);
  std::erase_if(bare.tensors, [](const auto& entry) { return entry.first.ends_with("pre_quant_scale"); });
  EXPECT_EQ(score(bare.write(out_), source_), kl);
  const Report checked = verify({out_});
  EXPECT_TRUE(checked.passed);
  EXPECT_THAT(answer_in(checked), HasSubstr("needs a pre_quant_scale"));
}

TEST_F(TensorRtLlm, ExpertsHaveWhatTheirLoaderAsksFor) {
  use("qwen3_moe");
  EXPECT_THAT(answer_for("W4A16_MXFP4"), HasSubstr("no loader"));
  EXPECT_EQ(answer_for("W4A8_AWQ"), "loads");
  EXPECT_TRUE(quantized().tensors.contains("model.layers.1.mlp.experts.1.down_proj.pre_quant_scale"));
  EXPECT_TRUE(verify({.checkpoint = out_, .against = source_, .target = "trtllm"}).passed);
  use("deepseek_v3");
  options_.scope = "experts";
  EXPECT_THAT(answer_for("W4A8_AWQ"), HasSubstr("a format of its own"));
}

TEST_F(TensorRtLlm, GptOssLoadsOnlyWithNvfp4ExpertsAndFloatAttention) {
  use("gpt_oss");
  EXPECT_THAT(answer_for("NVFP4"), HasSubstr("attention as floats"));
  options_.scope = "experts";
  EXPECT_EQ(answer_for("NVFP4"), "loads");
  EXPECT_THAT(answer_for("FP8"), HasSubstr("drops their scales"));
}

TEST_F(TensorRtLlm, DeepSeeksJoinedProjectionsStayFloatsInFp8) {
  use("deepseek_v3");
  EXPECT_THAT(answer_for("FP8"), HasSubstr("drops the scales of q_a_proj and kv_a_proj_with_mqa"));
  options_.layout = "";
  for (const char* target : {"", "trtllm"}) {
    options_.target = target;
    const TinyCheckpoint output = quantized();
    EXPECT_EQ(answer_in(report_), "loads");
    EXPECT_EQ(output.tensors.at("model.layers.0.self_attn.q_a_proj.weight").dtype, DType::kBf16);
    EXPECT_EQ(output.tensors.at("model.layers.0.self_attn.kv_a_proj_with_mqa.weight").dtype, DType::kBf16);
    EXPECT_EQ(output.tensors.at("model.layers.0.self_attn.q_b_proj.weight").dtype, DType::kF8E4M3);
  }
}

TEST_F(TensorRtLlm, ClaimsFollowItsKernels) {
  options_.group_size = 64;
  EXPECT_EQ(answer_for("W4A16_AWQ"), "loads");
  EXPECT_THAT(answer_for("W4A8_AWQ"), HasSubstr("groups of 128"));
  options_.group_size = 32;
  EXPECT_THAT(answer_for("W4A16_AWQ"), HasSubstr("groups of 64 or 128"));
  options_.group_size = 0;
  options_.gpu = "H100";
  EXPECT_THAT(answer_for("NVFP4"), HasSubstr("no kernel for NVFP4 on the H100"));
  // Two ranks would each get half a tile of keys.
  EXPECT_EQ(answer_for("FP8_BLOCK"), "loads");
  EXPECT_EQ(dump_json(json_of(report_)["verdicts"]["trtllm"]["tensor_parallel_sizes"].json()), "[1]");
  options_.gpu = "T4";
  EXPECT_THAT(answer_for("W8A16"), HasSubstr("Ampere"));
}

TEST_F(TensorRtLlm, ItsOtherLoadersAreClaimed) {
  for (const char* algo : {"W8A16", "MXFP8", "W4A16_NVFP4"}) EXPECT_EQ(answer_for(algo), "loads") << algo;
  options_.layout = "compressed-tensors";
  for (const char* algo : {"FP8_DYNAMIC", "FP8_BLOCK"}) EXPECT_EQ(answer_for(algo), "loads") << algo;
  use("qwen3_moe");
  options_.layout = "fp8";
  options_.kv_cache = "FP8";
  EXPECT_EQ(answer_for("FP8_BLOCK"), "loads");
  EXPECT_EQ(json_of(report_)["verdicts"]["trtllm"]["serve_options"].string(), "--kv_cache_dtype fp8");
}

TEST_F(TensorRtLlm, AFamilyNeedsItsClass) {
  use("gemma2");
  EXPECT_THAT(answer_for("FP8"), HasSubstr("no code for gemma2"));
  use("mistral", R"("architectures": ["MistralForCausalLM"])");
  EXPECT_EQ(answer_for("FP8"), "loads");
  use("mistral", R"("architectures": ["MinistralForCausalLM"])");
  EXPECT_THAT(answer_for("FP8"), HasSubstr("no code for MinistralForCausalLM"));
}

TEST_F(TensorRtLlm, AMixUnderAWrapperIsListedInBothSpellings) {
  Json config = tiny_config("mistral3");
  config["text_config"] = tiny_config("mistral", kShape);
  TinyCheckpoint::random(config).write(source_);
  options_.algo = "";
  options_.recipe = scratch_.write("mix.yaml", "quant_algo: NVFP4\nrules:\n  - {match: self_attn, quant_algo: FP8}\n");
  quantized();
  const Field layers = Field::read(out_ / "hf_quant_config.json")["quantization"]["quantized_layers"];
  for (const std::string prefix : {"", "language_model."}) {
    EXPECT_EQ(layers[prefix + "model.layers.1.self_attn.o_proj"]["quant_algo"].string(), "FP8");
  }
  EXPECT_EQ(answer_in(verify({out_})), "loads");
}

}  // namespace
}  // namespace tare
