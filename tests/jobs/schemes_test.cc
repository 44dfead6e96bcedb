#include "formats/scheme.h"
#include "job_test.h"
#include "layouts/layout.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class Schemes : public WideJobTest {};

struct Case {
  std::string algo;
  std::string layout;
};

std::vector<Case> every_case() {
  std::vector<Case> cases;
  const std::string names = scheme_names();
  for (const std::string_view name : split(names, ',')) {
    for (const Layout* layout : all_layouts()) {
      if (layout->widest_extent() == Extent::kAll && !layout->is_gguf() &&
          layout->fit(*find_scheme(trim(name)), DType::kBf16)) {
        cases.emplace_back(std::string(trim(name)), std::string(layout->name()));
      }
    }
  }
  return cases;
}

class EveryScheme : public WideJobTest, public testing::WithParamInterface<Case> {};

TEST_P(EveryScheme, IsWrittenVerifiedEvaluatedAndReadAsASource) {
  options_.algo = GetParam().algo;
  options_.layout = GetParam().layout;
  options_.calib = write_windows(scratch_ / "other.jsonl", random_windows({64, 64, 64}, 96, 2));
  options_.dry_run = true;
  const Field planned = json_of(quantize(options_));
  options_.dry_run = false;
  const TinyCheckpoint out = quantized();
  EXPECT_EQ(planned["tensors"].members().size(), out.tensors.size());
  for (const auto& [name, tensor] : out.tensors) {
    EXPECT_EQ(dump_json(planned["tensors"][name]["shape"].json()), dump_json(tensor.shape));
  }

  const Report verdict = verify({.checkpoint = out_, .against = source_, .common = options_.common});
  EXPECT_TRUE(verdict.passed) << verdict.summary;
  const Scheme& scheme = *find_scheme(options_.algo);
  const bool four_bits = scheme.weights.element.bits == 4;
  EXPECT_THAT(score(out_, source_), AllOf(testing::Gt(four_bits ? 2e-3 : 1e-5), testing::Lt(four_bits ? 0.15 : 0.015)));

  QuantizeOptions plainly = options_;
  plainly.method = "max";
  plainly.output = scratch_ / "max";
  quantize(plainly);
  // Smoothing brings every channel's peak near a static INT8 scale, and so little text finds few of the true peaks.
  EXPECT_LT(score(out_, source_), (scheme.name == "W8A8_SQ_PER_CHANNEL" ? 8 : 1.25) * score(plainly.output, source_));

  const Path again = scratch_ / "again";
  quantize({.model = out_, .output = again, .algo = "W8A16", .common = options_.common});
  convert({.checkpoint = out_, .output = scratch_ / "plain", .layout = "plain"});
  EXPECT_LT(score(again, scratch_ / "plain"), 1e-3);
  EXPECT_TRUE(verify({.checkpoint = again}).passed);
  // With its inputs as floats it is nearer to the source.
  EXPECT_LT(score(scratch_ / "plain", source_), 1.2 * score(out_, source_) + 1e-4);
}

INSTANTIATE_TEST_SUITE_P(All, EveryScheme, testing::ValuesIn(every_case()), [](const auto& test) {
  std::string name = test.param.algo + "_in_" + test.param.layout;
  std::ranges::replace(name, '-', '_');
  return name;
});

TEST_F(Schemes, EachCacheIsRoundedAsCoarselyAsItsGrid) {
  options_.algo = "W8A16";
  options_.layout = "modelopt";
  double previous = 0;
  for (const char* cache : {"none", "INT8", "FP8", "NVFP4"}) {
    options_.kv_cache = cache;
    quantized();
    EXPECT_TRUE(verify({.checkpoint = out_}).passed);
    EXPECT_GT(score(out_, source_), 1.2 * std::exchange(previous, score(out_, source_))) << cache;
  }
}

TEST_F(Schemes, SmoothingRescuesAChannelThatIsFarTooLarge) {
  for (const int layer : {0, 1}) {
    for (const auto& [norm, linears] :
         {std::pair<std::string, std::vector<std::string>>{
              "input_layernorm", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
          {"post_attention_layernorm", {"mlp.gate_proj", "mlp.up_proj"}}}) {
      const auto scale_column = [&](const std::string& module, float factor) {
        TinyTensor& tensor = model_.tensors.at(fmt::format("model.layers.{}.{}.weight", layer, module));
        std::vector<float> values = tensor.values();
        for (size_t i = 5; i < values.size(); i += 32) values[i] *= factor;
        tensor = TinyTensor::of(values, tensor.shape, tensor.dtype);
      };
      scale_column(norm, 64);
      for (const std::string& linear : linears) scale_column(linear, 1.0F / 64);
    }
  }
  model_.write(source_);
  for (const char* algo : {"W4A16_AWQ", "W8A8_SQ_PER_CHANNEL", "NVFP4_AWQ"}) {
    for (const char* layout : {"modelopt", "compressed-tensors"}) {
      options_.algo = algo;
      options_.layout = layout;
      options_.method = "mse";
      options_.transforms = false;
      quantized();
      const double plain = score(out_, source_);
      options_.method = "";
      options_.transforms = options_.algo == "W4A16_AWQ";
      quantized();
      EXPECT_LT(score(out_, source_), plain / 2) << algo << " " << layout;
      EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
    }
  }
}

TEST_F(Schemes, TheDefaultLayoutAndATarget) {
  options_.dry_run = true;
  for (const auto& [algo, target, layout] :
       std::vector<std::array<std::string, 3>>{{"NVFP4", "", "modelopt"},
                                               {"FP8", "", "modelopt"},
                                               {"FP8_BLOCK_SCALES", "", "compressed-tensors"},
                                               {"FP8_BLOCK_SCALES", "vllm", "fp8"},
                                               {"W4A16_AWQ", "", "compressed-tensors"},
                                               {"W4A8_AWQ", "", "modelopt"},
                                               {"W4A16_AWQ", "trtllm", "modelopt"},
                                               {"W4A16_AWQ", "sglang", "compressed-tensors"},
                                               {"NVFP4", "transformers", "compressed-tensors"}}) {
    options_.algo = algo;
    options_.target = target;
    EXPECT_EQ(json_of(quantize(options_))["layout"].string(), layout) << algo << " " << target;
  }
}

TEST_F(Schemes, WhatATargetOrLayoutCannotTakeIsRefusedWithAWayOut) {
  options_.algo = "W8A8_SQ_PER_CHANNEL";
  options_.layout = "modelopt";
  options_.target = "vllm";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("vLLM does not load"), HasSubstr("--layout compressed-tensors")));
  options_.layout = "";
  options_.target = "trtllm";
  EXPECT_THAT(refusal(), HasSubstr("fix: pass --algo FP8"));
  options_.target = "";
  options_.algo = "NVFP4";
  options_.layout = "gptq";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("cannot hold NVFP4"), HasSubstr("--layout compressed-tensors")));
  options_.algo = "W4A16";
  options_.kv_cache = "FP8";
  EXPECT_THAT(refusal(), HasSubstr("KV cache"));
}

TEST_F(Schemes, GroupsMustDivideTheInputs) {
  options_.algo = "W4A16";
  options_.group_size = 256;
  EXPECT_THAT(refusal(), AllOf(HasSubstr("q_proj"), HasSubstr("--group-size 128 or 64")));
  options_.group_size = 24;
  EXPECT_THAT(refusal(), HasSubstr("multiple of 16"));
  options_.algo = "NVFP4";
  options_.group_size = 32;
  EXPECT_THAT(refusal(), HasSubstr("--group-size"));
  options_.algo = "W4A16";
  EXPECT_EQ(quantized().tensors.at("model.layers.0.mlp.down_proj.weight_scale").shape, (Shape{128, 8}));
}

TEST_F(Schemes, AMethodThatNeedsTextIsRefusedWithoutIt) {
  options_.algo = "W4A16_AWQ";
  options_.calib = "none";
  options_.method = "awq";
  EXPECT_THAT(refusal(), HasSubstr("needs text"));
  options_.method = "";
  quantized();
  EXPECT_EQ(json_of(report_)["method"].string(), "mse");
}

TEST_F(Schemes, AScaleThatTheSourceDoesNotUseIsNotCarriedOver) {
  options_.algo = "FP8_BLOCK_SCALES";
  TinyCheckpoint released = quantized();
  const std::string stale = "model.layers.0.mlp.down_proj.input_scale";
  released.tensors[stale] = TinyTensor::of({7}, {});
  released.write(source_);
  options_.algo = "W4A16";
  EXPECT_FALSE(quantized().tensors.contains(stale));
}

TEST_F(Schemes, RulesGiveMixedPrecision) {
  options_.algo = "";
  const std::string recipe = R"(# The last rule that matches counts.
quant_algo: NVFP4
kv_cache_quant_algo: FP8
rules:
  - match: [self_attn, lm_head]
    quant_algo: FP8
  - {match: layers.1.mlp.up_proj, quant_algo: none}
)";
  options_.recipe = scratch_.write("recipe.yaml", recipe);
  const TinyCheckpoint out = quantized();
  const Field written = Field::read(out_ / "hf_quant_config.json")["quantization"];
  EXPECT_EQ(written["quant_algo"].string(), "MIXED_PRECISION");
  EXPECT_EQ(written["quantized_layers"]["lm_head"]["quant_algo"].string(), "FP8");
  EXPECT_EQ(out.tensors.at("model.layers.1.self_attn.o_proj.weight").dtype, DType::kF8E4M3);
  EXPECT_EQ(out.tensors.at("model.layers.1.mlp.down_proj.weight").dtype, DType::kU8);
  EXPECT_EQ(out.tensors.at("model.layers.1.mlp.gate_proj.weight").dtype, DType::kBf16);
  EXPECT_THAT(out.scalar("lm_head.input_scale") * 448, AllOf(testing::Gt(2), testing::Lt(8)));
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("gate_proj")));
  EXPECT_TRUE(verify({.checkpoint = out_, .against = source_}).passed);
  EXPECT_LT(score(out_, source_), 0.05);

  std::string utf16 = "\xFF\xFE";
  for (const char letter : recipe) utf16 += letter == '\n' ? std::string("\r\0\n\0", 4) : std::string{letter, '\0'};
  for (const std::string& text : {read_file(out_ / "hf_quant_config.json", kMiB), utf16, "\xEF\xBB\xBF" + recipe,
                                  "Try:\n```yaml\n" + recipe + "```\n"}) {
    options_.recipe = scratch_.write("pasted.txt", text);
    EXPECT_TRUE(quantized().tensors == out.tensors) << text;
  }
}

TEST_F(Schemes, ARuleOrAFlagChangesOnlyWhatItNames) {
  options_.algo = "W4A16";
  options_.recipe = scratch_.write("recipe.yaml", R"(quant_algo: W4A16_AWQ
group_size: 32
has_zero_point: true
exclude_modules: [o_proj]
ignore: [qkv_proj]
rules: [{match: down_proj, group_size: 64}]
)");
  const TinyCheckpoint out = quantized();
  EXPECT_EQ(out.tensors.at("model.layers.0.mlp.up_proj.weight_zero_point").shape, (Shape{32, 4}));
  EXPECT_EQ(out.tensors.at("model.layers.0.mlp.down_proj.weight_zero_point").shape, (Shape{16, 4}));
  for (const char* linear : {"q_proj", "o_proj"}) {
    EXPECT_TRUE(out.tensors.contains(fmt::format("model.layers.0.self_attn.{}.weight", linear)));
  }
}

TEST_F(Schemes, RefusesYamlThatItWouldMisread) {
  options_.algo = "";
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {"quant_algo: FP8\nquant_algo: NVFP4\n", "quant_algo"},
           {"quant_algo: FP8\nexclude: [mlp]\n", "exclude"},
           {"quant_algo: FP8\nrules:\n  - quant_algo: NVFP4\n", "match"},
           {"quant_algo: FP8\nexclude_modules: [*mlp]\n", "line 2"},
           {"quant_algo: FP8\nrules: [{match: mlp, quant_algo: }]\n", "a scheme, or none"},
           {"quant_algo: FP8\nexclude_modules: ['re:(']\n", "regular expression"},
           {"quantization: {quant_algo: FP8}\nexclude_modules: [mlp]\n", "move it"},
           {"quant_algo: FP8\nrecipe_version: 2\n", "later release"},
           {"default_stage:\n  default_modifiers:\n    QuantizationModifier: {scheme: FP8}\n", "llm-compressor"},
           {"quant_algo: FP8\nexclude_layers: [2]\n", "no layer 2"},
           {"quant_algo: FP8\nscope: " + std::string(5000, '['), "recipe.yaml"}}) {
    options_.recipe = scratch_.write("recipe.yaml", text);
    EXPECT_THAT(refusal(), AllOf(HasSubstr("recipe.yaml"), HasSubstr(cause))) << text;
  }
}

TEST_F(Schemes, MetasRecipeTakesTheInnerMlpsAlone) {
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 4)")).write(source_);
  options_.algo = "";
  options_.recipe = "meta_recipe";
  for (const auto& [name, tensor] : quantized().tensors) {
    const bool inner = name.starts_with("model.layers.1.mlp") || name.starts_with("model.layers.2.mlp");
    EXPECT_EQ(tensor.dtype == DType::kF8E4M3, inner && name.ends_with(".weight")) << name;
  }
}

TEST_F(Schemes, MatricesOfSeveralBandsAreStoredAlikeInEveryPacking) {
  TinyCheckpoint::random(
      tiny_config("llama", R"("hidden_size": 1024, "intermediate_size": 4352, "num_hidden_layers": 1)"))
      .write(source_);
  options_.algo = "W4A16";
  options_.group_size = 32;
  options_.method = "max";
  options_.layout = "gptq";
  quantized();
  convert({.checkpoint = out_, .output = scratch_ / "awq", .layout = "awq"});
  convert({.checkpoint = scratch_ / "awq", .output = scratch_ / "modelopt", .layout = "modelopt"});
  const Report verdict = verify({.checkpoint = scratch_ / "modelopt", .against = source_});
  EXPECT_TRUE(verdict.passed) << verdict.summary;
  const std::string module = "model.layers.0.mlp.up_proj";
  EXPECT_NEAR(json_of(verdict)["weight_errors"][module].number(), json_of(report_)["weight_errors"][module].number(),
              1e-5);
}

}  // namespace
}  // namespace tare
