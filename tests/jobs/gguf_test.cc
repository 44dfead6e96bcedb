#include "io/gguf_files.h"

#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

class GgufJob : public JobTest {
 protected:
  GgufJob() {
    use("llama");
    options_.algo = "Q4_K_M";
    options_.kv_cache = "";
    options_.overwrite = true;
    options_.calib = data_ = write_windows(scratch_ / "long.jsonl", random_windows(std::vector<int64_t>(4, 48)));
    options_.calib_samples = 4;
  }

  void use(const char* family, const std::string& more = "") {
    model_ = TinyCheckpoint::random(tiny_config(
        family, R"("hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "num_hidden_layers": 1)" + more));
    model_.write(source_);
  }

  // Returns the output's KL on the calibration text.
  double run() {
    report_ = quantize(options_);
    return score(out_, source_);
  }

  std::string type_of(const std::string& tensor) const {
    return std::string(read_gguf(out_).find(tensor + ".weight")->type->name);
  }
  Report verified() const { return verify({.checkpoint = out_, .against = source_}); }

  int64_t file_bytes() const {
    int64_t bytes = 0;
    for (const Path& path : read_gguf(out_).paths) bytes += File::open(path).size();
    return bytes;
  }
};

TEST_F(GgufJob, SolvesASiteOfTwoTypesAndTheHead) {
  const double solved = run();
  EXPECT_EQ(type_of("blk.0.attn_q") + type_of("blk.0.attn_v") + type_of("token_embd") + type_of("output"),
            "Q4_KQ6_KQ4_KQ6_K");
  EXPECT_EQ(json_of(report_)["total_size"].integer(), file_bytes());
  EXPECT_TRUE(verified().passed) << verified().summary;
  options_.method = "mse";
  options_.calib = "none";
  EXPECT_LT(solved, 0.8 * run());
}

TEST_F(GgufJob, SolvesATiedHeadAlone) {
  use("llama", R"(, "tie_word_embeddings": true)");
  options_.algo = "";
  options_.recipe =
      scratch_.write("head.yaml", "quant_algo: MIXED_PRECISION\nrules:\n  - {match: [lm_head], quant_algo: Q3_K}\n");
  const std::string solved = (run(), read_file(read_gguf(out_).paths[0], kGiB));
  EXPECT_EQ(type_of("token_embd") + type_of("blk.0.attn_q"), "Q3_KBF16");
  EXPECT_THAT(dump_json(json_of(report_)["steps"].json()), HasSubstr("solver"));
  options_.method = "mse";
  run();
  EXPECT_FALSE(solved == read_file(read_gguf(out_).paths[0], kGiB));
}

TEST_F(GgufJob, TakesTransformsAndExclusions) {
  options_.transforms = true;
  options_.exclude = {"v_proj", "lm_head"};
  EXPECT_LT(run(), 0.02);
  EXPECT_EQ(type_of("output") + type_of("blk.0.attn_q") + type_of("blk.0.ffn_up"), "BF16BF16Q4_K");
  EXPECT_THAT(report_.warnings, Contains(HasSubstr("solved together")));
  EXPECT_TRUE(verified().passed) << verified().summary;
}

TEST_F(GgufJob, KeepsAllOfALayersExpertsAsFloatsOrNone) {
  use("mixtral", R"(, "num_local_experts": 2, "num_experts_per_tok": 1)");
  options_.exclude = {"w2"};
  run();
  EXPECT_TRUE(verified().passed) << verified().summary;
  EXPECT_EQ(type_of("blk.0.ffn_up_exps") + type_of("blk.0.attn_q"), "BF16Q4_K");
}

TEST_F(GgufJob, ARuleReachesOneLinearOfASiteUnlessItSpellsOutTheFusedName) {
  options_.algo = "";
  options_.calib = "none";
  options_.layout = "gguf";
  options_.recipe =
      scratch_.write("v.yaml", "quant_algo: NVFP4\nrules:\n  - {match: ['*v_proj', gate_up_proj], quant_algo: Q8_0}\n");
  EXPECT_LT(run(), 0.05);
  EXPECT_EQ(type_of("blk.0.attn_k") + type_of("blk.0.attn_v") + type_of("blk.0.ffn_up") + type_of("token_embd"),
            "NVFP4Q8_0Q8_0Q4_K");
  EXPECT_FALSE(path_exists(out_ / "Modelfile"));
}

TEST_F(GgufJob, NamesTheTensorsWhoseRowsDoNotFit) {
  use("llama", R"(, "intermediate_size": 96)");
  run();
  EXPECT_EQ(type_of("blk.0.ffn_down"), "Q8_0");
  EXPECT_THAT(report_.warnings, Contains(AllOf(HasSubstr("stored as Q8_0"), HasSubstr("ffn_down"))));
}

TEST_F(GgufJob, FillsASizeAndSpendsItWhereItCounts) {
  // Nothing that this MLP computes reaches the stream.
  TinyTensor& down = model_.tensors.at("model.layers.0.mlp.down_proj.weight");
  down = TinyTensor::of(mapped(down.values(), [](float value) { return value / 1000; }), down.shape, down.dtype);
  model_.write(source_);
  const double named = run();
  const int64_t size = file_bytes();
  options_.algo = "";
  options_.size = std::to_string(size);
  options_.shard_size = "200kB";
  EXPECT_LT(run(), 0.5 * named);
  EXPECT_LE(file_bytes(), size);
  EXPECT_GT(file_bytes(), 0.95 * static_cast<double>(size));
  EXPECT_EQ(type_of("blk.0.ffn_up"), "Q2_K");
  EXPECT_NEAR(json_of(report_)["mixed_precision"]["stored_bits"].number(),
              json_of(report_)["mixed_precision"]["nominal_bits"].number(), 0.3);
  const std::string first = read_file(read_gguf(out_).paths[0], kGiB);
  options_.size = "";
  options_.recipe = scratch_.write("again.yaml", read_file(out_ / "tare_recipe.yaml", kMiB));
  run();
  EXPECT_TRUE(first == read_file(read_gguf(out_).paths[0], kGiB));
}

TEST_F(GgufJob, GivesALayersExpertsOneTypeForASize) {
  use("mixtral", R"(, "num_local_experts": 2, "num_experts_per_tok": 1, "tie_word_embeddings": true)");
  options_.algo = "";
  options_.size = "400kB";
  run();
  EXPECT_LE(file_bytes(), 400'000);
  EXPECT_THAT(read_file(out_ / "tare_recipe.yaml", kMiB), HasSubstr("experts.*.w2"));
  EXPECT_TRUE(verified().passed) << verified().summary;
}

TEST_F(GgufJob, RefusesWhatItCannotDoWithARemedy) {
  const QuantizeOptions usual = options_;
  const auto refused = [&](const std::function<void(QuantizeOptions&)>& change) {
    change(options_ = usual);
    return refusal();
  };
  EXPECT_THAT(refused([](auto& own) { own.size = "1G"; }), HasSubstr("--size chooses"));
  EXPECT_THAT(refused([](auto& own) { own.algo = "", own.size = "10kB"; }), HasSubstr("give at least 1MB"));
  EXPECT_THAT(refused([](auto& own) { own.target = "vllm"; }), HasSubstr("pass --algo"));
  EXPECT_THAT(refused([](auto& own) { own.algo = "W4A16", own.target = "llama.cpp"; }), HasSubstr("pass --algo"));
  EXPECT_THAT(refused([](auto& own) { own.layout = "awq"; }), HasSubstr("--layout gguf"));
  EXPECT_THAT(refused([](auto& own) { own.kv_cache = "FP8"; }), HasSubstr("--kv-cache none"));
  EXPECT_THAT(refused([](auto& own) { own.group_size = 64; }), HasSubstr("leave the group size out"));
  EXPECT_THAT(refused([](auto& own) { own.method = "distill"; }), HasSubstr("distillation"));
  EXPECT_THAT(refused([](auto& own) { own.target = "ollama", own.shard_size = "100kB"; }),
              HasSubstr("leave --shard-size out"));
  EXPECT_THAT(error_of([&] { compare({.model = source_, .algos = {"BF16"}}); }), HasSubstr("does not try GGUF"));
  options_ = usual;
  run();
  EXPECT_THAT(refused([&](auto& own) { own.model = out_, own.output = scratch_ / "again"; }),
              HasSubstr("it is a GGUF model"));
}

TEST_F(GgufJob, VerifyFindsDamageAndAnotherSource) {
  options_.calib = "none";
  run();
  const GgufFiles files = read_gguf(out_);
  const std::string whole = read_file(files.paths[0], kGiB);
  const auto findings = [&](const std::string& bytes) {
    write_file(files.paths[0], bytes);
    const Report report = verified();
    EXPECT_FALSE(report.passed);
    return report.summary;
  };
  const GgufTensor& up = *files.find("blk.0.ffn_up.weight");
  EXPECT_THAT(findings(whole.substr(0, whole.size() - 1)), HasSubstr("but the file has only"));
  EXPECT_THAT(findings(std::string(whole).replace(up.offset, 2, "\xFF\x7F")),
              HasSubstr("ffn_up.weight: it gives weights that are NaN"));
  EXPECT_THAT(findings(std::string(whole).replace(up.offset, up.bytes(), whole,
                                                  files.find("blk.0.ffn_gate.weight")->offset, up.bytes())),
              HasSubstr("ffn_up.weight: it differs by"));
  EXPECT_THAT(findings(std::string(whole).replace(whole.find("ffn_up"), 6, "ffn_xx")),
              HasSubstr("this tensor is missing"));
  model_.config["rope_theta"] = 500;
  model_.write(source_);
  EXPECT_THAT(findings(whole), HasSubstr("another model"));
}

}  // namespace
}  // namespace tare
