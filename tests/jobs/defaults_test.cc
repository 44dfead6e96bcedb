// What a job does when its options say nothing.
#include "job_test.h"
#include "text/byte_tokenizer.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class Defaults : public WideJobTest {
 protected:
  Field config() const { return Field::read(out_ / "config.json"); }
  std::string stored(const char* name) const { return read_file(out_ / name, kGiB); }

  void use(const Json& config) {
    model_ = TinyCheckpoint::random(config);
    model_.write(source_);
  }

  void add_tensor(const std::string& name, const Shape& shape) {
    model_.tensors[name] = TinyTensor::of(std::vector<float>(element_count(shape), 0.5F), shape, DType::kBf16);
  }

  std::vector<std::string> exclusions() const {
    std::vector<std::string> names;
    for (const Field& name : config()["quantization_config"]["ignore"].items()) names.push_back(name.string());
    return names;
  }

  int64_t group_size() {
    quantized();
    return json_of(report_)["quantization"]["group_size"].integer_or(-1);
  }

  // Norms and biases are where smoothing and centering are folded.
  bool keeps_every_vector() {
    const TinyCheckpoint output = quantized();
    return std::ranges::all_of(model_.tensors, [&](const auto& entry) {
      return entry.second.shape.size() > 1 || output.tensors.at(entry.first) == entry.second;
    });
  }

  int64_t added_tokens(const TokenWindows& windows) {
    write_windows(data_, windows);
    options_.calib_samples = std::ssize(windows);
    quantized();
    return json_of(report_)["calibration"]["added_tokens"].integer();
  }
};

TEST_F(Defaults, NoSchemeTransformsUnlessItIsNamedForThat) {
  use(tiny_config("opt", R"("hidden_size": 128, "ffn_dim": 128)"));
  for (const char* algo : {"NVFP4", "FP8", "MXFP4", "W4A16", "W4A16_AWQ", "W4A8_AWQ"}) {
    SCOPED_TRACE(algo);
    options_.algo = algo;
    options_.transforms = false;
    EXPECT_TRUE(keeps_every_vector());
    EXPECT_TRUE(json_of(report_)["adapters_fit"].boolean());
    EXPECT_THAT(report_.summary, HasSubstr("--transforms"));
    options_.transforms = true;
    EXPECT_FALSE(keeps_every_vector());
    EXPECT_THAT(json_of(report_)["command"].string(), HasSubstr(" --transforms"));
  }
}

TEST_F(Defaults, WhateverTransformsSaysThatAdaptersWillNotFit) {
  const Path steps = scratch_.write("steps.yaml", "steps: {smoothing: true}\n");
  const Path switched = scratch_.write("switched.yaml", "transforms: true\n");
  for (const auto& [algo, method, recipe] : {std::tuple("NVFP4_AWQ", "", Path()),
                                             {"W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN", "", Path()},
                                             {"W4A16", "awq", Path()},
                                             {"FP8", "smoothquant", Path()},
                                             {"W4A16", "", steps},
                                             {"W4A16", "", switched}}) {
    SCOPED_TRACE(fmt::format("{} {} {}", algo, method, recipe.string()));
    options_.algo = algo;
    options_.method = method;
    options_.recipe = recipe;
    EXPECT_FALSE(keeps_every_vector());
    EXPECT_FALSE(json_of(report_)["adapters_fit"].boolean());
    EXPECT_THAT(report_.summary, HasSubstr("will not fit"));
    EXPECT_THAT(stored("QUANTIZATION.md"), HasSubstr("will not fit"));
  }
}

TEST_F(Defaults, TransformsNeedText) {
  options_.calib = "none";
  options_.transforms = true;
  EXPECT_THAT(refusal(), HasSubstr("leave --transforms out"));
}

TEST_F(Defaults, Int4TakesTheLargestGroupThatFits) {
  for (const auto& [width, expected] : {std::pair(256, 128), {192, 64}, {160, 32}}) {
    use(tiny_config("llama", fmt::format(R"("hidden_size": 128, "head_dim": 32, "intermediate_size": {})", width)));
    for (const char* algo : {"W4A16", "W4A16_AWQ", "W4A8_AWQ"}) {
      options_.algo = algo;
      EXPECT_EQ(group_size(), expected) << algo;
    }
  }
  options_.exclude = {"down_proj"};
  EXPECT_EQ(group_size(), 128);
}

TEST_F(Defaults, W4a16HasRowsOnlyInModelOptOrOnRequest) {
  options_.algo = "W4A16";
  options_.layout = "modelopt";
  EXPECT_EQ(group_size(), -1);
  options_.layout = "";
  options_.kv_cache = "NVFP4";  // Only modelopt holds it.
  EXPECT_EQ(group_size(), 128);
  options_.group_size = -1;
  EXPECT_EQ(group_size(), -1);

  remove_path(out_);
  use(tiny_config("llama"));
  options_.group_size = 0;
  EXPECT_THAT(refusal(), HasSubstr("--group-size 16 or -1"));
}

TEST_F(Defaults, AStatedGroupSizeIsNeverNarrowed) {
  use(tiny_config("llama", R"("hidden_size": 128, "head_dim": 32, "intermediate_size": 192)"));
  options_.algo = "";
  options_.recipe = scratch_.write("recipe.yaml", "quant_algo: W4A16_AWQ\ngroup_size: 128\n");
  options_.method = "mse";
  EXPECT_THAT(refusal(), HasSubstr("blocks of 128"));
}

TEST_F(Defaults, WhatCannotBeCalibratedGetsTheDynamicSchemeAsAdvice) {
  options_.calib = "";
  options_.algo = "FP8";
  const auto advises = [](const char* scheme) { return AllOf(HasSubstr(scheme), Not(HasSubstr("--calib none"))); };
  EXPECT_THAT(refusal(), AllOf(HasSubstr("no tokenizer"), advises("--algo FP8_PER_CHANNEL_PER_TOKEN")));
  model_.config["model_type"] = "unheard_of";
  model_.write(source_);
  EXPECT_THAT(refusal(), advises("--algo FP8_PER_CHANNEL_PER_TOKEN"));
  options_.algo = "NVFP4";
  EXPECT_THAT(refusal(), advises("--algo W4A16_NVFP4"));

  options_.algo = "W4A16_NVFP4";
  options_.calib = data_;
  EXPECT_THAT(refusal(), HasSubstr("leave --calib out"));
  options_.calib = "";
  EXPECT_TRUE(quantized().tensors.contains("model.layers.0.mlp.up_proj.weight_scale"));
}

TEST_F(Defaults, TextIsAddedOnlyToOneThatLacksVariety) {
  use(tiny_config("llama", R"("hidden_size": 128, "vocab_size": 272)"));
  const TokenWindows varied = random_windows(std::vector<int64_t>(16, 64), 272);
  const TokenWindows alike(16, random_windows({64}, 272)[0]);
  EXPECT_EQ(added_tokens(varied), 0);
  EXPECT_GT(added_tokens(alike), 800);
  EXPECT_THAT(report_.summary, HasSubstr("random ids"));

  write_byte_tokenizer(scratch_);
  rename_path(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  EXPECT_EQ(added_tokens(varied), 0);
  EXPECT_GT(added_tokens({varied[0]}), 800);
  EXPECT_GT(added_tokens(alike), 800);
  EXPECT_THAT(report_.summary, HasSubstr("built-in text"));
  EXPECT_EQ(json_of(report_)["calibration"]["tokens"].integer(), 16 * 64);
  options_.method = "max";
  EXPECT_EQ(added_tokens(alike), 0);
}

TEST_F(Defaults, NoStoredFileHoldsALocalPath) {
  options_.recipe = scratch_.write("my recipe.yaml", "exclude_modules: [nothing_like_it]\n");
  options_.calib_samples = 100;  // The warnings now name the recipe and the data.
  options_.output = (out_ / "").string();
  quantized();
  const std::string folder = scratch_.folder().filename();
  for (const auto& [name, text] : files_in(out_)) EXPECT_EQ(text.find(folder), std::string::npos) << name;
  const Field report = Field::read(out_ / "tare_report.json");
  EXPECT_THAT(report["command"].string(), HasSubstr("quantize source --output out --algo NVFP4 --recipe 'my recipe"));
  EXPECT_THAT(dump_json(report["warnings"].json()), AllOf(HasSubstr("my recipe.yaml"), HasSubstr("ids.jsonl")));
  EXPECT_EQ(json_of(report_)["model"].string(), source_);
}

TEST_F(Defaults, EveryCopiedMatrixIsExcluded) {
  options_.algo = "FP8_PER_CHANNEL_PER_TOKEN";
  options_.calib = "none";
  add_tensor("v_head.summary.weight", {1, 128});
  add_tensor("embed_out.weight", {96, 128});
  for (const char* type : {"llama", "unheard_of"}) {
    model_.config["model_type"] = type;
    model_.write(source_);
    EXPECT_EQ(quantized().tensors.at("embed_out.weight"), model_.tensors.at("embed_out.weight"));
    EXPECT_THAT(exclusions(), testing::UnorderedElementsAre("embed_out", "lm_head", "v_head.summary")) << type;
  }
}

TEST_F(Defaults, ANameThatNoEngineWouldFindIsRefused) {
  options_.calib = "none";
  const TinyCheckpoint whole = model_;
  for (const char* name : {"model.lm_head.weight", "model.layers.0.mlp.up_proj.lora_A.weight",
                           "base_model.model.score.weight", "_orig_mod.score.weight"}) {
    model_ = whole;
    add_tensor(name, {96, 128});
    model_.write(source_);
    EXPECT_THAT(refusal(), AllOf(HasSubstr(name), HasSubstr("no engine would find it")));
  }
  model_ = {whole.config};
  model_.config["model_type"] = "unheard_of";
  for (const auto& [name, tensor] : whole.tensors) model_.tensors["module." + name] = tensor;
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("no engine would find it"));

  model_ = whole;
  model_.config["architectures"] = JsonArray{"LlamaForSequenceClassification"};
  add_tensor("model.score.weight", {2, 128});
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("score.weight: this tensor is missing"));
}

TEST_F(Defaults, ABaseModelKeepsItsNamesAndListsBothSpellings) {
  TinyCheckpoint base{model_.config};
  for (const auto& [name, tensor] : model_.tensors) {
    if (name.starts_with("model.")) base.tensors[name.substr(6)] = tensor;
  }
  base.write(source_);
  options_.exclude = {"layers.1.mlp.down_proj"};
  EXPECT_TRUE(quantized().tensors.contains("layers.0.mlp.down_proj.weight_scale"));
  EXPECT_THAT(exclusions(), AllOf(Contains("layers.1.mlp.down_proj"), Contains("model.layers.1.mlp.down_proj")));
  EXPECT_THAT(json_of(verify({.checkpoint = out_, .against = source_}))["findings"].items(), IsEmpty());
  EXPECT_THAT(error_of([&] { score(out_); }), HasSubstr("no head that predicts tokens"));
}

TEST_F(Defaults, ALanguageModelMustHaveItsHead) {
  model_.config["architectures"] = JsonArray{"LlamaForCausalLM"};
  model_.tensors.erase("lm_head.weight");
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("lm_head.weight: this tensor is missing"));
}

TEST_F(Defaults, OnlyAChosenLayoutHasSafeguards) {
  options_.algo = "FP8";
  options_.kv_cache = "FP8";
  quantized();
  EXPECT_THAT(config()["transformers_weights"].string(), HasSubstr("would misread"));
  const Path plain = scratch_ / "plain";
  convert({.checkpoint = out_, .output = plain, .layout = "plain"});
  EXPECT_FALSE(Field::read(plain / "config.json")["transformers_weights"].exists());

  options_.kv_cache = "";
  quantized();
  EXPECT_EQ(config()["quantization_config"]["quant_method"].string(), "compressed-tensors");
  options_.recipe = scratch_.write("hf_quant_config.json", stored("hf_quant_config.json"));
  options_.target = "vllm";
  quantized();
  EXPECT_EQ(config()["quantization_config"]["quant_method"].string(), "modelopt");
  EXPECT_FALSE(config()["transformers_weights"].exists());
}

TEST_F(Defaults, ConvertBarsTransformersFromWhatItWouldMisread) {
  use(tiny_config("gpt2", R"("n_embd": 32, "n_layer": 2, "n_head": 4)"));
  quantized();
  convert({.checkpoint = out_, .output = scratch_ / "converted", .layout = "compressed-tensors"});
  EXPECT_THAT(Field::read(scratch_ / "converted/config.json")["transformers_weights"].string(), HasSubstr("misread"));
}

TEST_F(Defaults, AnOverwriteSparesAnEditedCardAndTheUsersRecipe) {
  quantized();
  const std::string card = stored("QUANTIZATION.md");
  options_.overwrite = true;
  options_.algo = "FP8";
  quantize(options_);
  EXPECT_NE(stored("QUANTIZATION.md"), card);
  write_file(out_ / "QUANTIZATION.md", card + "It scores 61.\n");
  write_file(out_ / "tare_recipe.yaml", "quant_algo: FP8\n");
  quantize(options_);
  EXPECT_EQ(stored("QUANTIZATION.md"), card + "It scores 61.\n");
  EXPECT_EQ(stored("tare_recipe.yaml"), "quant_algo: FP8\n");
}

TEST_F(Defaults, AClassifierOfAnyFamilyVerifiesAndIsNotGated) {
  model_.config["architectures"] = JsonArray{"LlamaForSequenceClassification"};
  model_.config["tie_word_embeddings"] = true;
  model_.tensors.erase("lm_head.weight");
  add_tensor("score.weight", {2, 128});
  EvaluateOptions gate = evaluation(model_.write(source_), source_);
  gate.max_loss = 1;
  EXPECT_THAT(error_of([&] { evaluate(gate); }), HasSubstr("it is a classifier"));

  model_.config["model_type"] = "unheard_of";
  model_.config["tie_word_embeddings"] = false;
  model_.write(source_);
  options_.algo = "W4A16";
  options_.calib = "";
  quantized();
  EXPECT_THAT(json_of(verify({.checkpoint = out_}))["findings"].items(), IsEmpty());
}

TEST_F(Defaults, AGemmaThatAttendsBothWaysIsQuantizedButNotRun) {
  use(tiny_config("gemma3_text"));
  model_.config["use_bidirectional_attention"] = true;
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("both directions"), HasSubstr("--algo W4A16_NVFP4")));
  options_.algo = "W4A16_NVFP4";
  options_.calib = "";
  EXPECT_TRUE(quantized().tensors.contains("model.layers.0.mlp.up_proj.weight_scale"));
}

TEST_F(Defaults, AMixNamesItsFusedGroupsForSglang) {
  options_.recipe = scratch_.write("recipe.yaml", "rules: [{match: self_attn, quant_algo: FP8}]\n");
  quantized();
  const Field layers = config()["quantization_config"]["quantized_layers"];
  EXPECT_EQ(layers["model.layers.1.self_attn.qkv_proj"]["quant_algo"].string(), "FP8");
  EXPECT_EQ(layers["model.layers.1.mlp.gate_up_proj"]["quant_algo"].string(), "NVFP4");
  EXPECT_THAT(json_of(verify({.checkpoint = out_}))["findings"].items(), IsEmpty());
}

TEST_F(Defaults, VllmGetsNoLayoutThatItWouldRunAsAnotherScheme) {
  use(tiny_config("mixtral", R"("num_local_experts": 2, "intermediate_size": 64)"));
  options_.algo = "W4A8_MXFP4_FP8";
  quantized();
  EXPECT_EQ(json_of(report_)["layout"].string(), "modelopt");
}

TEST_F(Defaults, Llama4KeepsTheRowsThatEnginesReorderAsFloats) {
  use(tiny_config("llama4_text", R"("num_local_experts": 2, "intermediate_size": 64, "intermediate_size_mlp": 64)"));
  const std::string name = "model.layers.0.self_attn.k_proj.weight";
  for (const char* algo : {"W4A16_AWQ", "FP8_PER_CHANNEL_PER_TOKEN"}) {
    options_.algo = algo;
    EXPECT_EQ(quantized().tensors.at(name), model_.tensors.at(name)) << algo;
  }
  options_.target = "transformers";
  EXPECT_EQ(quantized().tensors.at(name).dtype, DType::kF8E4M3);
}

TEST_F(Defaults, TensorRtLlmIsBarredFromGptOssInFp8) {
  use(tiny_config("gpt_oss", R"("intermediate_size": 64, "num_local_experts": 4, "num_experts_per_tok": 2)"));
  options_.algo = "FP8";
  quantized();
  EXPECT_EQ(Field::read(out_ / "hf_quant_config.json")["quantization"]["quant_algo"].string(), "fp8");
  EXPECT_THAT(json_of(report_)["engines"].items(), IsEmpty());
}

}  // namespace
}  // namespace tare
