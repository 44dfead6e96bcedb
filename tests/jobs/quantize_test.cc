#include <unistd.h>

#include <array>
#include <cerrno>
#include <limits>

#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;
using Quantize = JobTest;

const std::string kAttention = "model.layers.0.self_attn.";
const std::string kMlp = "model.layers.0.mlp.";

TEST_F(Quantize, EveryFamilyStaysCloseToItsSource) {
  for (const std::string family : {"llama", "mistral", "qwen2", "qwen3", "opt", "gpt2"}) {
    SCOPED_TRACE(family);
    TinyCheckpoint::random(tiny_config(family)).write(source_);
    options_.algo = "NVFP4";
    quantized();
    const double coarse = score(out_, source_);
    options_.algo = "fp8";
    quantized();
    EXPECT_THAT(score(out_, source_), AllOf(testing::Gt(0), testing::Lt(coarse / 2)));
    EXPECT_LT(coarse, 0.2);
  }
}

TEST_F(Quantize, RefusesADamagedShard) {
  model_.write(source_, 20000);
  const Path shard = list_folder(source_).at(2);
  const std::string name = shard.filename();
  const std::string whole = read_file(shard, kMiB);
  for (const size_t size : {whole.size() - 1, size_t{20}, size_t{0}}) {
    write_file(shard, whole.substr(0, size));
    EXPECT_THAT(refusal(), HasSubstr(name));
  }
  write_file(shard, "version https://git-lfs.github.com/spec/v1\noid sha256:" + std::string(64, 'a') + "\nsize 9\n");
  EXPECT_THAT(refusal(), AllOf(HasSubstr(name), HasSubstr("LFS")));
  remove_path(shard);
  EXPECT_THAT(refusal(), HasSubstr(name));
}

TEST_F(Quantize, NamesTheTensorThatIsNotFinite) {
  options_.exclude = {"o_proj"};
  for (const std::string name :
       {"model.layers.1.mlp.up_proj.weight", "model.layers.0.self_attn.o_proj.weight",
        "model.layers.1.input_layernorm.weight", "model.embed_tokens.weight", "lm_head.weight"}) {
    for (const float value : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
      TinyCheckpoint damaged = model_;
      damaged.tensors.at(name).set_last(value);
      damaged.write(source_);
      for (const std::string& calib : {data_.string(), std::string("none")}) {
        options_.calib = calib;
        EXPECT_THAT(refusal(), HasSubstr(name + ": it holds NaN"));
      }
    }
  }
}

TEST_F(Quantize, RefusesAnUnknownArchitecture) {
  model_.config["model_type"] = "made_up";
  model_.write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("made_up"), HasSubstr("llama")));
}

TEST_F(Quantize, RefusesEmptyCalibrationData) {
  for (const char* text : {"", "\n \n", "{\"input_ids\": []}\n", "{\"text\": \"\"}\n"}) {
    write_file(data_, text);
    EXPECT_THAT(refusal(), HasSubstr("ids.jsonl"));
  }
}

TEST_F(Quantize, CalibratesFromAPipe) {
  const TinyCheckpoint from_file = quantized();
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  const std::string lines = read_file(data_, kMiB);
  ASSERT_EQ(::write(ends[1], lines.data(), lines.size()), std::ssize(lines));
  ::close(ends[1]);
  options_.calib = fmt::format("/dev/fd/{}", ends[0]);
  EXPECT_TRUE(quantized().tensors == from_file.tensors);
  ::close(ends[0]);
}

TEST_F(Quantize, AnOddConfigValueWorksOrIsTheInputsFault) {
  for (const std::string family : {"llama", "qwen3", "opt", "gpt2"}) {
    const Json config = tiny_config(family, R"("rms_norm_eps": 1e-6, "rope_theta": 1e4, "rope_scaling": null,
        "tie_word_embeddings": true, "quantization_config": null, "layer_types": null)");
    TinyCheckpoint::random(config).write(source_);
    for (const auto& [key, ignored] : config.get_ref<const JsonObject&>()) {
      for (const char* value : {"0", "-1", "1", "4194304", "1e300", "NaN", "\"8\"", "null", "[]", "{}"}) {
        Json odd = config;
        odd[key] = parse_json(value, JsonSyntax::kLenient, "value");
        File::create(source_ / "config.json").write(0, dump_json(odd));
        try {
          EXPECT_TRUE(std::isfinite(score(source_))) << family << " " << key << " " << value;
        } catch (const Error& error) {
          EXPECT_EQ(error.problem().fault, Fault::kInput) << error.what();
        }
      }
    }
  }
}

TEST_F(Quantize, AllZeroMatricesGetUsableScales) {
  for (const std::string& module : {kAttention + "v_proj", kMlp + "gate_proj", kMlp + "up_proj", kMlp + "down_proj"}) {
    std::ranges::fill(model_.tensors.at(module + ".weight").bytes, std::byte{0});
  }
  model_.write(source_);
  for (const auto& [algo, method] : {std::pair{"NVFP4", "max"}, {"NVFP4", "mse"}, {"FP8", "max"}, {"FP8", "mse"}}) {
    options_.algo = algo;
    options_.method = method;
    const TinyCheckpoint result = quantized();
    for (const auto& [name, tensor] : result.tensors) {
      if (!tensor.shape.empty()) continue;
      EXPECT_TRUE(std::isnormal(result.scalar(name)) && result.scalar(name) > 0) << name;
    }
    EXPECT_THAT(result.tensors.at(kMlp + "down_proj.weight").bytes, testing::Each(std::byte{0}));
    EXPECT_LT(score(out_, source_), 0.2);
  }
}

TEST_F(Quantize, FusedGroupsShareTheirScales) {
  model_.tensors.at(kAttention + "k_proj.weight").set_last(2);
  model_.tensors.at(kMlp + "up_proj.weight").set_last(2);
  model_.write(source_);
  for (const auto& [algo, method] : {std::pair{"NVFP4", "max"}, {"NVFP4", "mse"}, {"FP8", "max"}, {"FP8", "mse"}}) {
    options_.algo = algo;
    options_.method = method;
    const TinyCheckpoint result = quantized();
    const bool fp8 = options_.algo == "FP8";
    const bool by_max = options_.method == "max";
    const std::string scale = fp8 ? ".weight_scale" : ".weight_scale_2";
    for (const auto& [large, small] : {std::pair{kAttention + "k_proj", kAttention + "q_proj"},
                                       {kAttention + "k_proj", kAttention + "v_proj"},
                                       {kMlp + "up_proj", kMlp + "gate_proj"}}) {
      EXPECT_EQ(result.scalar(large + ".input_scale"), result.scalar(small + ".input_scale"));
      EXPECT_EQ(result.scalar(large + scale) != result.scalar(small + scale), fp8 && by_max);
      if (by_max) {
        EXPECT_FLOAT_EQ(result.scalar(large + scale), fp8 ? 2.0F / 448 : 2.0F / 2688);
      }
    }
    EXPECT_NE(result.scalar(kMlp + "up_proj.input_scale"), result.scalar(kMlp + "down_proj.input_scale"));
  }
}

TEST_F(Quantize, WithoutCalibrationScalesAreOneAndTheReportSaysSo) {
  options_.calib = "none";
  const TinyCheckpoint result = quantized();
  EXPECT_EQ(result.scalar(kAttention + "q_proj.input_scale"), 1);
  EXPECT_EQ(result.scalar(kAttention + "k_proj.k_scale"), 1);
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("--calib none")));
}

TEST_F(Quantize, AnExclusionWidensToItsFusedGroup) {
  for (const std::string pattern : {"layers.0.self_attn.k_proj", "0.*.qkv_proj"}) {
    options_.exclude = {pattern};
    const TinyCheckpoint result = quantized();
    const std::vector<std::string> excluded{"lm_head", kAttention + "k_proj", kAttention + "q_proj",
                                            kAttention + "v_proj"};
    EXPECT_EQ(dump_json(json_of(report_)["quantization"]["exclude_modules"].json()), dump_json(excluded));
    EXPECT_EQ(dump_json(result.config.at("quantization_config").at("ignore")), dump_json(excluded));
    for (const std::string& module : excluded) {
      EXPECT_TRUE(result.tensors.at(module + ".weight") == model_.tensors.at(module + ".weight"));
      EXPECT_FALSE(result.tensors.contains(module + ".input_scale"));
    }
    EXPECT_EQ(result.tensors.at(kAttention + "o_proj.weight").dtype, DType::kU8);
    EXPECT_EQ(report_.warnings.size(), pattern.ends_with(".k_proj") ? 1 : 0);
  }
}

TEST_F(Quantize, RefusesPatternsThatMatchNothingOrEverything) {
  for (const std::string pattern : {"kv_proj", "layers.2", "proj", "", "q_proj,k_proj"}) {
    options_.exclude = {"mlp", pattern};
    EXPECT_THAT(refusal(), HasSubstr("\"" + pattern + "\" matches no module"));
  }
  options_.exclude = {"mlp", "self_attn"};
  EXPECT_THAT(refusal(), HasSubstr("nothing to quantize"));
}

TEST_F(Quantize, AWidthWithoutWholeBlocksIsRefusedWithARemedyThatWorks) {
  TinyCheckpoint::random(tiny_config("llama", R"("intermediate_size": 40)")).write(source_);
  EXPECT_THAT(refusal(), AllOf(HasSubstr("40 inputs"), HasSubstr("--exclude down_proj")));
  options_.exclude = {"down_proj"};
  quantized();
  EXPECT_LT(score(out_, source_), 0.2);
}

TEST_F(Quantize, CarriesSideFilesAndTheConfigOverUnchanged) {
  model_.config = tiny_config("llama", R"("odd": [Infinity, 1.5, 1e-05, 123456789012345678901234567890, "é", {}])");
  model_.write(source_);
  const std::string contents("\xEF\xBB\xBF{ }\r\n\0\xFF", 10);
  const std::vector<std::string> names{"tokenizer.json", "modeling.py", "additional_chat_templates/tools.jinja"};
  for (const std::string& name : names) scratch_.write("source/" + name, contents);
  scratch_.write("source/pytorch_model.bin", "");
  options_.output = out_ = source_ / "nvfp4";
  TinyCheckpoint result = quantized();
  for (const std::string& name : names) EXPECT_EQ(read_file(out_ / name, kMiB), contents);
  EXPECT_EQ(dump_json(json_of(report_)["skipped_files"].json()), R"(["pytorch_model.bin"])");
  result.config.erase("quantization_config");
  EXPECT_EQ(dump_json(result.config, 2), read_file(source_ / "config.json", kMiB));
  EXPECT_THAT(read_file(out_ / "config.json", kMiB),
              AllOf(HasSubstr("Infinity"), HasSubstr("123456789012345678901234567890")));
}

TEST_F(Quantize, ShardingChangesNoTensor) {
  const TinyCheckpoint single = quantized();
  const double single_score = score(out_);
  model_.write(source_, 10000);
  options_.shard_size = "4kB";
  EXPECT_TRUE(quantized().tensors == single.tensors);
  EXPECT_EQ(score(out_), single_score);
  EXPECT_FALSE(path_exists(out_ / kSingleWeightsFile));
  int64_t bytes = 0;
  for (const auto& [name, tensor] : single.tensors) bytes += std::ssize(tensor.bytes);
  EXPECT_EQ(Field::read(out_ / kWeightsIndexFile)["metadata"]["total_size"].integer(), bytes);
  EXPECT_EQ(json_of(report_)["total_size"].integer(), bytes);
}

TEST_F(Quantize, ATiedPairMayBeStoredUnderEitherNameOrBoth) {
  model_ = TinyCheckpoint::random(tiny_config("llama", R"("tie_word_embeddings": true)"));
  model_.write(source_);
  const TinyCheckpoint expected = quantized();
  EXPECT_FALSE(expected.tensors.contains("lm_head.weight"));
  EXPECT_EQ(dump_json(json_of(report_)["quantization"]["exclude_modules"].json()), R"(["lm_head"])");

  model_.tensors["lm_head.weight"] = model_.tensors.at("model.embed_tokens.weight");
  model_.write(source_);
  EXPECT_TRUE(quantized().tensors == expected.tensors);

  TinyCheckpoint head_only = model_;
  head_only.tensors.erase("model.embed_tokens.weight");
  head_only.write(source_);
  EXPECT_TRUE(quantized().tensors == expected.tensors);

  remove_path(out_);
  model_.tensors.at("lm_head.weight").set_last(3);
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("lm_head.weight: it differs from the embedding"));
}

TEST_F(Quantize, AQuantizedSourceLeavesNoStaleScales) {
  options_.method = "mse";
  for (const std::string family : {"llama", "gpt2"}) {
    TinyCheckpoint::random(tiny_config(family)).write(source_);
    quantized();
    EXPECT_THAT(report_.warnings, testing::IsEmpty());
    QuantizeOptions again = options_;
    again.model = out_;
    again.output = scratch_ / family;
    again.algo = "FP8";
    again.kv_cache = "";
    again.exclude = {"mlp"};
    EXPECT_THAT(quantize(again).warnings, Contains(HasSubstr("already quantized")));
    const TinyCheckpoint result = TinyCheckpoint::read(again.output);
    for (const auto& [name, tensor] : result.tensors) {
      EXPECT_THAT(name, Not(testing::ContainsRegex("scale_2|[kv]_scale|mlp.*scale")));
    }
    EXPECT_THAT(dump_json(result.config), Not(testing::ContainsRegex("NVFP4|kv_cache_scheme.:[^n]")));
    EXPECT_LT(score(again.output, source_), score(out_, source_));
  }
}

TEST_F(Quantize, AnUnknownTensorIsCopiedUnlessANewScaleNeedsItsName) {
  model_.tensors["extra.weight"] = TinyTensor::of({1, 2}, {2});
  model_.write(source_);
  EXPECT_TRUE(quantized().tensors.at("extra.weight") == model_.tensors.at("extra.weight"));
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("extra.weight")));
  remove_path(out_);
  model_.tensors[kAttention + "k_proj.k_scale"] = TinyTensor::of({1}, {});
  model_.write(source_);
  EXPECT_THAT(refusal(), HasSubstr("k_proj.k_scale: it is a scale from an earlier quantization"));
}

TEST_F(Quantize, SpillingChangesNoResult) {
  write_windows(data_, random_windows(std::vector<int64_t>(20, 64)));
  options_.calib_samples = 20;
  int spills = 0;
  inject_file_fault([&](std::string_view /*operation*/, const Path& path) {
    spills += path.filename().native().starts_with("tare-spill") ? 1 : 0;
    return 0;
  });
  // Finds the least cap by bisection. The first report of progress shows that a cap was accepted.
  const auto use_least_cap = [&](const std::function<void()>& job) {
    int64_t refused = 1;
    options_.common.progress = [](const ProgressUpdate&) { throw std::range_error("accepted"); };
    for (int64_t step = 512 * kMiB; step >= 64 * kKiB; step /= 2) {
      options_.common.max_memory = std::to_string(refused + step);
      try {
        EXPECT_THAT(error_of(job), HasSubstr("--max-memory: this job needs"));
        refused += step;
      } catch (const std::range_error&) {
        continue;
      }
    }
    options_.common.progress = nullptr;
    options_.common.max_memory = std::to_string(refused + (128 * kKiB));
    spills = 0;
  };
  quantized();
  const auto roomy = repeatable_files_in(out_);
  const double roomy_score = score(out_, source_);
  EXPECT_EQ(spills, 0);
  use_least_cap([&] { quantized(); });
  quantized();
  EXPECT_GT(spills, 0);
  EXPECT_TRUE(repeatable_files_in(out_) == roomy);
  use_least_cap([&] { score(out_, source_); });
  EXPECT_EQ(score(out_, source_), roomy_score);
  EXPECT_GT(spills, 0);
}

TEST_F(Quantize, AFinishedOutputTakesOverwrite) {
  options_.shard_size = "10kB";
  quantized();
  EXPECT_THAT(refusal(), HasSubstr("--overwrite"));
  options_.overwrite = true;
  options_.shard_size = "";
  quantize(options_);
  const auto replaced = repeatable_files_in(out_);
  quantized();
  EXPECT_TRUE(repeatable_files_in(out_) == replaced);
}

TEST_F(Quantize, NeverReplacesWhatItReads) {
  options_.overwrite = true;
  make_link(source_, scratch_ / "link");
  for (const Path& output : {source_, source_ / "", source_ / "none/..", scratch_ / "link", scratch_.folder()}) {
    options_.output = output;
    EXPECT_THAT(refusal(), HasSubstr("which this job reads"));
  }
  options_.output = out_;
  quantized();
  options_.calib = write_windows(out_ / "ids.jsonl", random_windows({8}));
  EXPECT_THAT(refusal(), HasSubstr("which this job reads"));
}

TEST_F(Quantize, AFullDiskAtAnyStepLeavesAllAsItWas) {
  TinyCheckpoint::random(tiny_config("llama", R"("num_hidden_layers": 1)")).write(source_);
  scratch_.write("source/tokenizer.json", "{}");
  options_.output = scratch_ / "new/out";
  options_.shard_size = "10kB";
  options_.calib = "none";
  options_.overwrite = true;
  for (const char* algo : {"NVFP4", "FP8"}) {  // The second replaces the first.
    options_.algo = algo;
    const auto before = files_in(scratch_.folder());
    int failing = 0;
    for (bool done = false; !done; ++failing) {
      int step = 0;
      inject_file_fault(
          [&](std::string_view /*operation*/, const Path& /*path*/) { return step++ == failing ? ENOSPC : 0; });
      try {
        quantize(options_);
        done = true;
        EXPECT_EQ(step, failing) << "a failure went unreported";
      } catch (const Error& error) {
        EXPECT_EQ(error.problem().fault, Fault::kMachine);
        EXPECT_THAT(error.what(), HasSubstr("the disk is full"));
        ASSERT_TRUE(files_in(scratch_.folder()) == before) << error.what();
      }
    }
    EXPECT_GT(failing, 40);
  }
}

}  // namespace
}  // namespace tare
