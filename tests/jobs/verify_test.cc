// Faults are planted in sound checkpoints, one at a time.
#include <functional>

#include "job_test.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Words = std::vector<std::string>;

const std::string kDown = "model.layers.1.mlp.down_proj";
const std::string kUp = "model.layers.1.mlp.up_proj";
const std::string kGate = "model.layers.1.mlp.gate_proj";
const std::string kIndex = "model.safetensors.index.json";
const std::string kOwnConfig = "hf_quant_config.json";

void replace_in(const Path& file, const std::string& from, const std::string& to) {
  std::string text = read_file(file, kMiB);
  const size_t at = text.find(from);
  ASSERT_NE(at, std::string::npos) << from;
  write_file(file, text.replace(at, from.size(), to));
}

void multiply(TinyTensor& tensor, float factor) {
  std::vector<float> values = tensor.values();
  for (float& value : values) value *= factor;
  tensor = TinyTensor::of(values, tensor.shape, tensor.dtype);
}

// Each is run with the family known, and with it renamed so that tare has to infer it.
class Verify : public WideJobTest, public testing::WithParamInterface<bool> {
 protected:
  void make(const std::string& algo, const std::string& layout) {
    options_.algo = algo;
    options_.layout = layout;
    options_.method = algo.ends_with("AWQ") ? "awq" : "mse";
    if (algo.starts_with("W8A8")) options_.method = "smoothquant";
    sound_ = quantized();
    if (GetParam()) sound_.config["model_type"] = "newer";
    plant([](TinyCheckpoint&) {});
    const Report report = verify({.checkpoint = broken_});
    ASSERT_TRUE(report.passed) << report.summary;
  }

  void plant(const std::function<void(TinyCheckpoint&)>& change) {
    TinyCheckpoint changed = sound_;
    change(changed);
    int64_t bytes = 0;
    for (const auto& [name, tensor] : changed.tensors) bytes += std::ssize(tensor.bytes);
    changed.write(broken_, bytes / 4);
    if (path_exists(out_ / kOwnConfig)) copy_contents(out_ / kOwnConfig, broken_ / kOwnConfig);
  }

  void remove(const std::string& prefix) {
    plant([&](TinyCheckpoint& checkpoint) {
      std::erase_if(checkpoint.tensors, [&](const auto& entry) { return entry.first.starts_with(prefix); });
    });
  }

  std::string shard_of(const std::string& tensor) const {
    return Field::read(broken_ / kIndex)["weight_map"][tensor].string();
  }

  // One error must hold all the words.
  void expect_error(const Words& words, const VerifyOptions& options = {}) const {
    VerifyOptions asked = options;
    asked.checkpoint = broken_;
    const Report report = verify(asked);
    EXPECT_FALSE(report.passed || json_of(report)["ok"].boolean());
    const auto holds_all = [&](const Field& finding) {
      const std::string text = dump_json(finding.json());
      return finding["severity"].string() == "error" &&
             std::ranges::all_of(words, [&](const std::string& word) { return text.find(word) != std::string::npos; });
    };
    EXPECT_TRUE(std::ranges::any_of(json_of(report)["findings"].items(), holds_all)) << comma_list(words) << "\n"
                                                                                     << report.summary;
  }

  void expect_bad_value(const std::string& name, const std::function<void(TinyTensor&)>& change) {
    plant([&](TinyCheckpoint& checkpoint) { change(checkpoint.tensors.at(name)); });
    expect_error({name, shard_of(name)});
  }

  // Statistics give a warning, and the source makes it an error.
  void expect_suspicion(const std::string& name, const std::function<void(TinyTensor&)>& change) {
    plant([&](TinyCheckpoint& checkpoint) { change(checkpoint.tensors.at(name)); });
    const Report report = verify({.checkpoint = broken_});
    EXPECT_TRUE(report.passed) << report.summary;
    EXPECT_THAT(dump_json(json_of(report)["findings"].json()),
                testing::AllOf(HasSubstr(name), HasSubstr("convention")));
    expect_error({parent_of(name), "differs by"}, {.against = source_});
  }

  // Takes every entry that holds the word off the lists of exclusions.
  void unexclude(const std::string& word) const {
    const std::function<void(Json&)> prune = [&](Json& json) {
      if (auto* items = json.get_ptr<JsonArray*>()) {
        std::erase_if(*items, [&](const Json& item) { return dump_json(item).find(word) != std::string::npos; });
      } else if (auto* members = json.get_ptr<JsonObject*>()) {
        for (auto& [key, value] : *members) prune(value);
      }
    };
    for (const std::string& file : {std::string("config.json"), kOwnConfig}) {
      if (!path_exists(broken_ / file)) continue;
      Json config = Field::read(broken_ / file).json();
      prune(config);
      write_file(broken_ / file, dump_json(config, 2));
    }
  }

  void exclude_everywhere(const std::string& pattern) {
    plant([](TinyCheckpoint&) {});
    for (const std::string& file : {std::string("config.json"), kOwnConfig}) {
      if (path_exists(broken_ / file)) {
        replace_in(broken_ / file, R"("lm_head")", fmt::format(R"("lm_head", "{}")", pattern));
      }
    }
  }

  TinyCheckpoint sound_;
  Path broken_ = scratch_ / "broken";
};

INSTANTIATE_TEST_SUITE_P(Family, Verify, testing::Bool(),
                         [](const auto& test) { return test.param ? "inferred" : "known"; });

bool is_tried_scale(const std::string& name) {
  return name.find("scale") != std::string::npos &&
         (name.starts_with(kDown) || (name.ends_with("v_scale") && name.starts_with("model.layers.1")));
}

TEST_P(Verify, FindsEveryScaleThatIsMissingOrUnusable) {
  options_.kv_cache = "FP8";
  for (const auto& [algo, layout] : std::vector<std::pair<std::string, std::string>>{{"NVFP4", "modelopt"},
                                                                                     {"FP8", "modelopt"},
                                                                                     {"W4A8_AWQ", "modelopt"},
                                                                                     {"W4A16_MXFP4", "modelopt"},
                                                                                     {"NVFP4", "compressed-tensors"},
                                                                                     {"FP8_BLOCK_SCALES", "fp8"},
                                                                                     {"W4A16_AWQ", "awq"},
                                                                                     {"W4A16", "gptq"}}) {
    if (layout == "awq") options_.kv_cache = "";
    make(algo, layout);
    auto scales = sound_.tensors;
    std::erase_if(scales, [](const auto& entry) { return !is_tried_scale(entry.first); });
    for (const auto& [name, tensor] : scales) {
      SCOPED_TRACE(fmt::format("{} in {}: {}", algo, layout, name));
      plant([&](TinyCheckpoint& checkpoint) { checkpoint.tensors.erase(name); });
      expect_error({name, "missing", ".safetensors"});
      if (is_plain_float(tensor.dtype)) {
        for (const float value : {NAN, INFINITY, 0.0F, -0.01F, 1e-42F, 1e30F}) {
          if (value > 1 && std::isfinite(value) && name.ends_with("global_scale")) continue;  // A divisor: see below.
          expect_bad_value(name, [&](TinyTensor& scale) { scale.set_last(value); });
        }
      } else {
        for (const int byte :
             tensor.dtype == DType::kU8 ? std::vector{0, 0xFF, 0xF0} : std::vector{0, 0x7F, 0xFF, 0xB8}) {
          expect_bad_value(name, [&](TinyTensor& scale) { scale.bytes.back() = static_cast<std::byte>(byte); });
        }
      }
    }
  }
}

TEST_P(Verify, FindsADivisorThatIsFarTooLarge) {
  make("NVFP4", "compressed-tensors");
  plant([](TinyCheckpoint& checkpoint) { checkpoint.tensors.at(kDown + ".weight_global_scale").set_last(1e30F); });
  expect_error({kDown, "differs by 100%"}, {.against = source_});
  plant([](TinyCheckpoint& checkpoint) { checkpoint.tensors.at(kDown + ".input_global_scale").set_last(1e30F); });
  EXPECT_THAT(verify({.checkpoint = broken_}).summary, HasSubstr("input_global_scale: it is made for activations"));
}

TEST_P(Verify, WarnsOfCacheScalesThatAreAll1) {
  options_.kv_cache = "FP8";
  for (const char* layout : {"modelopt", "compressed-tensors"}) {
    make("FP8", layout);
    for (const std::string prefix : {"model.layers.1", "model"}) {
      plant([&](TinyCheckpoint& checkpoint) {
        for (auto& [name, tensor] : checkpoint.tensors) {
          if (name.starts_with(prefix) && (leaf_of(name) == "k_scale" || leaf_of(name) == "v_scale"))
            tensor.set_last(1);
        }
      });
      const Report report = verify({.checkpoint = broken_});
      EXPECT_TRUE(report.passed);
      EXPECT_EQ(report.summary.find("scales are all 1") != std::string::npos, prefix == "model") << report.summary;
    }
  }
}

TEST_P(Verify, FindsFloatsBesideTheDecoderThatNothingExcludes) {
  model_ =
      TinyCheckpoint::random(tiny_config("qwen3", R"("hidden_size": 128, "intermediate_size": 128, "head_dim": 64)"));
  const TinyTensor matrix = model_.tensors.at(kUp + ".weight");
  for (const char* module : {"mlp.up_proj", "mlp.gate_proj", "mlp.experts.0.down_proj", "mlp.gate", "embed_tokens"}) {
    model_.tensors[fmt::format("mtp.layers.0.{}.weight", module)] = matrix;
  }
  model_.write(source_);
  for (const auto& [algo, layout] : std::vector<std::pair<std::string, std::string>>{
           {"NVFP4", "modelopt"}, {"FP8", "compressed-tensors"}, {"FP8_BLOCK_SCALES", "fp8"}}) {
    SCOPED_TRACE(layout);
    make(algo, layout);
    unexclude("mtp");
    expect_error({"mtp.layers.0.mlp.experts.0.down_proj", "nothing in config.json excludes it", "vLLM"});
    EXPECT_EQ(verify({.checkpoint = broken_}).json.find("mlp.gate.weight"), std::string::npos);
    EXPECT_EQ(verify({.checkpoint = broken_}).json.find("embed_tokens"), std::string::npos);
    for (const char* added : {"score.weight", "visual.blocks.0.attn.qkv.weight"}) {
      if (!GetParam() && added[0] == 'v') continue;  // This family has no tower.
      plant([&](TinyCheckpoint& checkpoint) { checkpoint.tensors[added] = matrix; });
      expect_error({added, "nothing in config.json excludes it", "vLLM"});
    }
    if (GetParam()) continue;
    plant([&](TinyCheckpoint& checkpoint) {
      checkpoint.config["auto_map"] = JsonObject{{"AutoModel", "modeling.Reward"}};
      checkpoint.tensors["value_head.0.weight"] = matrix;
    });
    expect_error({"value_head.0.weight", "nothing in config.json excludes it"});
  }
}

TEST_P(Verify, ReadsEachSpellingOfAConfig) {
  struct Spelling {
    std::string algo;
    std::string layout;
    std::string from;
    std::string to;
  };
  for (const auto& [algo, layout, from, to] : std::vector<Spelling>{
           {"FP8_BLOCK_SCALES", "fp8", R"("e4m3")", R"("float8_e4m3fn", "ignored_layers": [])"},
           {"FP8", "fp8", R"("static")", R"("Static")"},
           {"W4A16_AWQ", "awq", R"("gemm")", R"("AWQLinearVersion.GEMM")"},
           {"W4A16", "gptq", R"("checkpoint_format": "gptq")", R"("format": "GPTQ", "pack_dtype": "torch.int32")"}}) {
    options_.exclude = {"o_proj"};
    make(algo, layout);
    const std::string usual = inspect({.path = broken_}).json;
    replace_in(broken_ / "config.json", from, to);
    EXPECT_EQ(inspect({.path = broken_}).json, usual);
    EXPECT_EQ(dump_json(json_of(verify({.checkpoint = broken_}))["findings"].json()), "[]") << to;
  }
  make("FP8_BLOCK_SCALES", "fp8");
  replace_in(broken_ / "config.json", "e4m3", "float8_e4m3fnuz");
  EXPECT_THAT(error_of([&] { convert({.checkpoint = broken_, .output = scratch_ / "plain", .layout = "plain"}); }),
              HasSubstr("only e4m3"));
}

TEST_P(Verify, FindsAReciprocalAndNanInCodesOrFloats) {
  make("NVFP4", "modelopt");
  expect_bad_value(kDown + ".weight_scale_2", [](TinyTensor& scale) { scale.set_last(1 / scale.values()[0]); });
  expect_bad_value("model.norm.weight", [](TinyTensor& gain) { gain.set_last(NAN); });
  make("FP8", "modelopt");
  expect_bad_value(kDown + ".weight", [](TinyTensor& codes) { codes.bytes[77] = std::byte{0xFF}; });
}

TEST_P(Verify, FindsAFusedGroupThatIsNotAlike) {
  for (const auto& [layout, scale] :
       std::vector<std::pair<std::string, std::string>>{{"modelopt", ".weight_scale_2"},
                                                        {"modelopt", ".input_scale"},
                                                        {"compressed-tensors", ".weight_global_scale"}}) {
    make("NVFP4", layout);
    plant([&](TinyCheckpoint& checkpoint) { multiply(checkpoint.tensors.at(kUp + scale), 2); });
    expect_error({kUp + scale, kGate + scale, shard_of(kUp + scale), shard_of(kGate + scale), "2 times"});
  }
  plant([&](TinyCheckpoint& checkpoint) {
    std::erase_if(checkpoint.tensors, [](const auto& entry) { return entry.first.starts_with(kUp); });
    checkpoint.tensors[kUp + ".weight"] = model_.tensors.at(kUp + ".weight");
  });
  expect_error({kUp, kGate, shard_of(kUp + ".weight"), shard_of(kGate + ".weight_packed"), "fuse"});
}

TEST_P(Verify, FindsAnExpertThatIsNotLikeTheOthers) {
  model_ = TinyCheckpoint::random(
      tiny_config("qwen3_moe", R"("num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32)"));
  model_.write(source_);
  make("NVFP4", "modelopt");
  const std::string expert = "model.layers.1.mlp.experts.2.";
  plant([&](TinyCheckpoint& checkpoint) { checkpoint.tensors.erase(expert + "down_proj.input_scale"); });
  expect_error({expert + "down_proj.input_scale", shard_of(expert + "down_proj.weight")});
  const auto drop = [&](TinyCheckpoint& checkpoint) {
    std::erase_if(checkpoint.tensors, [&](const auto& entry) { return entry.first.starts_with(expert); });
  };
  remove("model.layers.1.mlp.experts.3.");
  expect_error({"experts.3.up_proj.weight", "missing"});
  plant(drop);
  expect_error({expert + "up_proj.weight", "missing"});
  plant([&](TinyCheckpoint& checkpoint) {
    drop(checkpoint);
    for (const auto& [name, tensor] : model_.tensors) {
      if (name.starts_with(expert)) checkpoint.tensors[name] = tensor;
    }
  });
  expect_error({expert + "up_proj.weight", shard_of(expert + "up_proj.weight"), "BF16"});
}

TEST_P(Verify, ReadsPatternsAsEachEngineDoes) {
  // For an architecture that is inferred, the one finding is that no engine is known to load it.
  const auto findings_for_trtllm = [&] {
    return json_of(verify({.checkpoint = broken_, .target = "trtllm"}))["findings"].items().size();
  };
  make("NVFP4", "modelopt");
  exclude_everywhere(kDown);
  expect_error({kDown, shard_of(kDown + ".weight"), "config.json", "vLLM, SGLang"});
  expect_error({kDown, kOwnConfig, "TensorRT-LLM"});
  exclude_everywhere("mlp.gate");  // A substring of gate_up_proj.
  expect_error({"gate_proj", "vLLM"});
  EXPECT_EQ(findings_for_trtllm(), GetParam() ? 1 : 0);

  options_.exclude = {"qkv_proj"};
  make("FP8", "modelopt");
  for (const std::string& file : {std::string("config.json"), kOwnConfig}) {
    for (const char* layer : {"0", "1"}) {
      for (const char* part : {"q", "k", "v"}) {
        replace_in(broken_ / file, fmt::format("model.layers.{}.self_attn.{}_proj", layer, part),
                   fmt::format("*.{}_proj", part));
      }
    }
  }
  expect_error({"layers.0.self_attn.", "not quantized", "vLLM"});
  EXPECT_EQ(findings_for_trtllm(), GetParam() ? 1 : 0);

  make("W4A16", "compressed-tensors");
  exclude_everywhere("re:.*down");
  expect_error({kDown, "config.json", "transformers"});
  expect_error({"TensorRT-LLM does not load"}, {.target = "trtllm"});
}

TEST_P(Verify, FindsAWrongShapeOrZeroPointConvention) {
  const auto turn = [](TinyTensor& codes) { std::swap(codes.shape[0], codes.shape[1]); };
  const auto add = [](int step) {
    return [step](TinyTensor& words) {
      for (std::byte& byte : words.bytes) {
        const int value = std::to_integer<int>(byte);
        byte = static_cast<std::byte>(((value + step) & 15) | (((value >> 4) + step) << 4));
      }
    };
  };
  make("W4A16_AWQ", "awq");
  plant([&](TinyCheckpoint& checkpoint) { turn(checkpoint.tensors.at(kDown + ".qweight")); });
  expect_error({kDown, "engines expect"});
  make("W4A16", "awq");
  expect_suspicion(kDown + ".qzeros", add(-1));
  options_.group_size = 32;
  make("W4A16", "gptq");
  expect_bad_value(kDown + ".qzeros", add(1));
  expect_bad_value(kDown + ".g_idx", [](TinyTensor& groups) { groups.bytes[0] = std::byte{8}; });
  expect_bad_value(kDown + ".g_idx", [](TinyTensor& groups) { groups.bytes[0] = std::byte{1}; });
  make("W4A16", "compressed-tensors");
  expect_suspicion(kDown + ".weight_packed", add(8));
  expect_bad_value(kDown + ".weight_shape", [](TinyTensor& shape) { shape.bytes[0] = std::byte{1}; });
}

TEST_P(Verify, FindsConfigFilesThatDisagree) {
  options_.kv_cache = "FP8";
  make("NVFP4", "modelopt");
  for (const auto& [from, to] : std::vector<std::pair<std::string, std::string>>{
           {R"("NVFP4")", R"("W4A16_NVFP4")"}, {R"("FP8")", "null"}, {R"("lm_head")", R"("lm_head", "other")"}}) {
    plant([](TinyCheckpoint&) {});
    replace_in(broken_ / kOwnConfig, from, to);
    expect_error({"/config.json", kOwnConfig});
  }
  options_.kv_cache = "";
  make("W4A16_AWQ", "awq");
  write_file(broken_ / "quantize_config.json", R"({"w_bit": 4, "q_group_size": 64, "zero_point": true})");
  expect_error({"quantize_config.json", "than config.json", "64"});
  plant([](TinyCheckpoint& checkpoint) { checkpoint.config.erase("quantization_config"); });
  expect_error({kDown, "config.json"});
}

TEST_P(Verify, FindsEveryDisagreementOfIndexAndShards) {
  make("FP8", "modelopt");
  const std::string name = kDown + ".weight";
  const std::string shard = shard_of(name);
  const std::string other = shard_of("lm_head.weight");
  const std::string entry = fmt::format(R"("{}": "{}",)", name, shard);
  const std::vector<std::pair<std::function<void()>, Words>> cases{
      {[&] { replace_in(broken_ / kIndex, entry, ""); }, {name, shard, kIndex}},
      {[&] { replace_in(broken_ / kIndex, entry, fmt::format(R"("{}": "{}",)", name, other)); },
       {name, shard, other, kIndex}},
      {[&] { replace_in(broken_ / kIndex, entry, entry + fmt::format(R"("ghost": "{}",)", other)); },
       {"ghost", other, kIndex}},
      {[&] { replace_in(broken_ / kIndex, R"("total_size": )", R"("total_size": 1)"); }, {"total_size", kIndex}},
      {[&] { remove_path(broken_ / shard); }, {kDown, shard, kIndex}},
      {[&] { File::open_or_create(broken_ / shard).resize(1000); }, {shard}},
      {[&] { copy_contents(broken_ / shard, broken_ / "model-00099-of-00099.safetensors"); }, {name, shard, "00099"}},
      {[&] { remove_path(broken_ / kIndex); }, {kIndex}},
      {[&] { write_file(broken_ / kIndex, "{"); }, {kIndex}}};
  for (const auto& [damage, words] : cases) {
    plant([](TinyCheckpoint&) {});
    damage();
    expect_error(words);
  }
}

TEST_P(Verify, FindsABrokenTie) {
  model_.config["tie_word_embeddings"] = false;
  model_.write(source_);
  make("FP8", "modelopt");
  plant([](TinyCheckpoint& checkpoint) { checkpoint.config["tie_word_embeddings"] = true; });
  expect_error({"lm_head.weight", shard_of("lm_head.weight"), shard_of("model.embed_tokens.weight"), "config.json"});
  plant([](TinyCheckpoint& checkpoint) { checkpoint.tensors.erase("lm_head.weight"); });
  expect_error({"lm_head.weight", "missing"});
}

TEST_P(Verify, FindsALostMtpLayer) {
  const Json config = tiny_config(
      "deepseek_v3",
      R"("num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "v_head_dim": 8, "qk_nope_head_dim": 8,
      "qk_rope_head_dim": 8, "moe_intermediate_size": 16, "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2,
      "first_k_dense_replace": 1, "num_nextn_predict_layers": 1)");
  model_ = TinyCheckpoint::random(config);
  for (const Parameter& parameter : declare_model(Field(config, "config.json")).draft_inventory().parameters) {
    model_.tensors[parameter.name] =
        TinyTensor::of(std::vector<float>(element_count(parameter.shape), 1), parameter.shape);
  }
  const std::string draft = "model.layers.2.eh_proj.weight";
  model_.write(source_);
  for (const char* layout : {"modelopt", "compressed-tensors"}) {
    make("FP8", layout);
    remove("model.layers.2.");
    expect_error({"layers", "MTP", "config.json"});
    remove(draft);
    expect_error({draft, "lost"}, {.against = source_});
    if (!GetParam()) expect_error({draft, "missing"});
  }
}

TEST_P(Verify, AgainstItsSourceFindsWhatWasLostOrChanged) {
  write_file(source_ / "tokenizer.json", R"({"truncation": null})");
  make("NVFP4", "modelopt");
  const VerifyOptions against{.against = source_};
  expect_error({"tokenizer.json", "lost"}, against);
  write_file(broken_ / "tokenizer.json", R"({"truncation": {"max_length": 512}})");
  expect_error({"tokenizer.json", "truncates"}, against);
  remove_path(source_ / "tokenizer.json");
  const Field report = json_of(verify({.checkpoint = broken_, .against = source_}));
  EXPECT_TRUE(report["ok"].boolean());
  for (const auto& [module, error] : json_of(report_)["weight_errors"].members()) {
    EXPECT_NEAR(report["weight_errors"][module].number(), error.number(), 1e-5);
  }
  for (const std::string& name :
       {std::string("model.layers.0.input_layernorm.weight"), std::string("lm_head.weight")}) {
    plant([&](TinyCheckpoint& checkpoint) { checkpoint.tensors.at(name).set_last(3); });
    expect_error({name, shard_of(name)}, against);
  }
  plant([](TinyCheckpoint& checkpoint) { multiply(checkpoint.tensors.at(kDown + ".weight_scale_2"), 0.5); });
  EXPECT_TRUE(verify({.checkpoint = broken_}).passed);
  expect_error({kDown, "differs by 5"}, against);
}

TEST_P(Verify, FindsALostLinearOrLayer) {
  for (const char* layout : {"gptq", "plain"}) {
    make("W4A16", layout);
    for (const char* module : {"model.layers.1.self_attn.o_proj", "model.layers.0.mlp.up_proj", "model.layers.1"}) {
      remove(module);
      expect_error({module, "missing"});
    }
  }
}

TEST_P(Verify, FindsScalesThatAreTurnedOrPartlyNegativeOrFarTooSmall) {
  make("W4A16_AWQ", "awq");
  expect_bad_value(kUp + ".scales", [](TinyTensor& scales) { std::swap(scales.shape[0], scales.shape[1]); });
  expect_bad_value(kUp + ".scales", [](TinyTensor& scales) {
    for (size_t i = 1; i < scales.bytes.size(); i += 4) scales.bytes[i] ^= std::byte{0x80};
  });
  make("NVFP4", "modelopt");
  plant([](TinyCheckpoint& checkpoint) { checkpoint.tensors.at(kDown + ".weight_scale_2").set_last(1e-30F); });
  EXPECT_THAT(verify({.checkpoint = broken_}).summary, HasSubstr("weight_scale_2: it gives weights of at most"));
  expect_error({kDown, "differs by 100%"}, {.against = source_});
  make("W8A16", "compressed-tensors");
  expect_suspicion(kDown + ".weight_packed", [](TinyTensor& codes) {
    for (std::byte& byte : codes.bytes) byte ^= std::byte{0x80};
  });
}

TEST_P(Verify, FindsAConfigThatIsAtOddsWithItselfOrUnreadable) {
  make("NVFP4", "modelopt");
  replace_in(broken_ / kOwnConfig, "NVFP4", "NVFP5");
  expect_error({kOwnConfig, "NVFP5", "config.json"});
  write_file(broken_ / kOwnConfig, "{}");
  expect_error({kOwnConfig, "config.json"});
  plant([](TinyCheckpoint& checkpoint) { checkpoint.config.erase("quantization_config"); });
  expect_error({"/config.json", kOwnConfig});
  plant([](TinyCheckpoint&) {});
  replace_in(broken_ / "config.json", R"("weights": {)", R"("weights": {"num_bits": 8}, "other": {)");
  expect_error({"config.json", "config_groups"});
  make("W4A16", "gptq");
  replace_in(broken_ / "config.json", R"("bits": 4)", R"("bits": 1)");
  EXPECT_THAT(error_of([&] { verify({.checkpoint = broken_}); }), HasSubstr("2 to 8 bits"));
}

TEST_P(Verify, PassesACheckpointAgainstItselfButNotWithItsLayersSwapped) {
  for (const char* algo : {"NVFP4", "W4A16_AWQ"}) {
    make(algo, "compressed-tensors");
    for (const Path& source : {broken_, source_}) {
      const Report report = verify({.checkpoint = broken_, .against = source});
      EXPECT_TRUE(report.passed) << report.summary;
    }
    plant([](TinyCheckpoint& checkpoint) {
      for (auto& [name, tensor] : checkpoint.tensors) {
        if (name.starts_with("model.layers.0")) {
          std::swap(tensor, checkpoint.tensors.at("model.layers.1" + name.substr(14)));
        }
      }
    });
    expect_error({kDown + ".weight_packed", "differs by 1"}, {.against = source_});
  }
}

TEST_P(Verify, TakesOnlyTheRowsThatSmoothingMayScaleAsFree) {
  TinyCheckpoint::random(
      tiny_config("phi3", R"("hidden_size": 128, "head_dim": 32, "intermediate_size": 128, "pad_token_id": 0)"))
      .write(source_);
  make("W4A16", "compressed-tensors");
  plant([](TinyCheckpoint& checkpoint) {
    TinyTensor& scales = checkpoint.tensors.at("model.layers.0.mlp.gate_up_proj.weight_scale");
    std::vector<float> values = scales.values();
    for (float& gate : std::span(values).first(128)) gate *= 4;
    scales = TinyTensor::of(values, scales.shape, scales.dtype);
  });
  expect_error({"model.layers.0.mlp.gate_up_proj.weight_packed", "differs by"}, {.against = source_});
}

TEST_P(Verify, SaysWhatItCouldNotCheck) {
  make("FP8", "compressed-tensors");
  replace_in(broken_ / "config.json", R"("kv_cache_scheme": null)", R"("kv_cache_scheme": {"strategy": "attn_head"})");
  const Field report = json_of(verify({.checkpoint = broken_}));
  const std::string unchecked = dump_json(report["unchecked"].json());
  EXPECT_THAT(unchecked, testing::AllOf(HasSubstr("kv_cache_scheme"), HasSubstr("--against")));
  EXPECT_EQ(unchecked.find("does not know the architecture") != std::string::npos, GetParam());
  EXPECT_TRUE(report["engines"].items().empty());
}

}  // namespace
}  // namespace tare
