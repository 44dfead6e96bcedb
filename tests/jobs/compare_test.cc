#include "job_test.h"
#include "pipeline/compare/candidates.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kWide = R"("hidden_size": 128, "intermediate_size": 128, "head_dim": 32,)";
constexpr std::string_view kExperts = R"("num_local_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 128,
    "intermediate_size_mlp": 128, "n_routed_experts": 3, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1,
    "q_lora_rank": 128, "kv_lora_rank": 128, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32, "v_head_dim": 32,)";

class Compare : public JobTest {
 protected:
  Compare() {
    use("llama");
    // All of it is calibrated on, so KL is measured on random ids.
    write_windows(data_, random_windows({64, 64, 64, 64}));
  }

  void use(std::string_view family, std::string_view changes = "") {
    model_ = TinyCheckpoint::random(tiny_config(family, fmt::format("{} {} {}", kWide, kExperts, changes)));
    model_.write(source_);
  }

  Field compared() {
    report_ = compare(asked_);
    return json_of(report_);
  }

  static Field row_of(const Field& report, std::string_view algo, std::string_view list = "candidates") {
    for (const Field& row : report[list].items()) {
      if (row["algo"].string() == algo) return row;
    }
    ADD_FAILURE() << algo << " is not among the " << list << " of " << dump_json(report.json());
    return report;
  }

  // Only a config, with Llama 3 70B's sizes.
  void use_large_config() {
    const Json config = tiny_config("llama", R"("architectures": ["LlamaForCausalLM"], "hidden_size": 8192,
        "intermediate_size": 28672, "num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8,
        "head_dim": 128, "vocab_size": 128256, "max_position_embeddings": 8192)");
    asked_ = {.model = scratch_.write("large.json", dump_json(config)), .dry_run = true};
  }

  CompareOptions asked_{.model = source_, .calib = data_, .common = options_.common};
};

TEST_F(Compare, GivesAboutTheKlOfTheJobAndWritesNothing) {
  for (const char* family : {"llama", "mixtral", "llama4_text"}) {
    use(family, R"("num_hidden_layers": 1)");
    asked_.algos = {"W4A16", "W8A16"};
    const auto before = files_in(scratch_.folder());
    const Field report = compared();
    EXPECT_TRUE(files_in(scratch_.folder()) == before);
    for (const std::string& algo : asked_.algos) {
      options_ = {.model = source_, .output = out_, .algo = algo, .calib = data_, .common = options_.common};
      quantized();
      const Field job = json_of(report_);
      EXPECT_EQ(row_of(report, algo)["total_size"].integer(), job["total_size"].integer());
      EvaluateOptions full = evaluation(out_, source_);
      full.data = write_windows(scratch_ / "other.jsonl", random_windows(std::vector<int64_t>(32, 64), 96, 5));
      EXPECT_NEAR(row_of(report, algo)["kl"].number() / json_of(evaluate(full))["score"].number(), 1, 0.3)
          << family << " " << algo;
    }
  }
}

// The embedding's channels repeat, and correlated inputs are what the solver gains from.
TEST_F(Compare, CountsWhatTheSolverGains) {
  TinyTensor& embedding = model_.tensors.at("model.embed_tokens.weight");
  std::vector<float> values = embedding.values();
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[(i / 128 * 128) + (i % 4)] + (0.01F * values[i]);
  embedding = TinyTensor::of(values, embedding.shape, embedding.dtype);
  model_.write(source_);
  asked_.algos = {"W4A16"};
  const double quick = row_of(compared(), "W4A16")["kl"].number();
  options_ = {.model = source_, .output = out_, .algo = "W4A16", .method = "mse", .common = options_.common};
  quantized();
  EXPECT_LT(quick, 0.5 * score(out_, source_));
}

TEST_F(Compare, RoundsInputsAsTheEngineWouldOnTheGpu) {
  asked_.algos = {"NVFP4", "W4A16_NVFP4"};
  asked_.gpu = "L4";
  const Field old = compared();
  EXPECT_EQ(row_of(old, "NVFP4")["kl"].number(), row_of(old, "W4A16_NVFP4")["kl"].number());
  EXPECT_FALSE(row_of(old, "NVFP4")["native"].boolean());
  asked_.gpu = "B200";
  const Field blackwell = compared();
  EXPECT_GT(row_of(blackwell, "NVFP4")["kl"].number(), 1.5 * row_of(old, "NVFP4")["kl"].number());
  EXPECT_TRUE(row_of(blackwell, "NVFP4")["native"].boolean());
}

TEST_F(Compare, TakesTransformsAndSpillsWithoutChangingAFigure) {
  use("deepseek_v3");
  asked_.algos = {"NVFP4_AWQ", "W8A8_SQ_PER_CHANNEL_PER_TOKEN_PLUGIN"};
  const Field free = compared();
  EXPECT_LT(row_of(free, asked_.algos[1])["kl"].number(), 0.1 * row_of(free, asked_.algos[0])["kl"].number());
  asked_.common.max_memory = "1M";
  const std::string refusal = error_of([&] { compared(); });
  const size_t figure = refusal.find("allow ") + 6;
  asked_.common.max_memory = refusal.substr(figure, refusal.find(' ', figure) - figure);
  const Field capped = compared();
  for (const std::string& algo : asked_.algos) {
    EXPECT_EQ(row_of(capped, algo)["kl"].number(), row_of(free, algo)["kl"].number());
  }
}

TEST_F(Compare, PlansAMixtureOnOneExpertAndGetsTheJobsSizes) {
  for (const char* family : {"deepseek_v3", "llama4_text", "gpt_oss"}) {
    use(family);
    asked_.dry_run = true;
    asked_.gpu = "H100";
    const Field report = compared();
    ASSERT_FALSE(report["candidates"].items().empty()) << family;
    for (const Field& row : report["candidates"].items()) {
      const Field job =
          json_of(quantize({.model = source_, .algo = row["algo"].string(), .dry_run = true, .gpu = "H100"}));
      for (const char* key : {"total_size", "gpu_memory", "layout", "verdicts"}) {
        EXPECT_EQ(dump_json(row[key].json()), dump_json(job[key].json()))
            << family << " " << row["algo"].string() << " " << key;
      }
      EXPECT_FALSE(row["kl"].exists());
    }
  }
}

TEST_F(Compare, CountsGpusFromALoneConfig) {
  use_large_config();
  asked_.gpu = "H100";
  const Field report = compared();
  EXPECT_EQ(report["source"]["total_size"].integer(), 2 * 70'553'706'496);
  EXPECT_EQ(report["source"]["gpus"].integer(), 2);
  EXPECT_EQ(row_of(report, "W4A16_AWQ")["gpus"].integer(), 1);
  // Nine tenths of 85.5 GB, less 1.6 GB and 39.8 GB of weights, at 327,680 bytes a token.
  EXPECT_NEAR(row_of(report, "W4A16_AWQ")["kv_cache_tokens"].number(), 108'500, 500);
  EXPECT_TRUE(row_of(report, "FP8")["native"].boolean());
  EXPECT_THAT(report["recommended_command"].string(), HasSubstr(" --dry-run"));
  // Eight bits fit one too, but leave no room for a long prompt.
  EXPECT_EQ(row_of(report, "FP8")["gpus"].integer(), 1);
  EXPECT_GT(row_of(report, report["recommended"].string())["kv_cache_tokens"].integer(), 90'000);
  asked_.gpu = "A10";
  EXPECT_EQ(row_of(compared(), "W8A16")["gpus"].integer(), 4);
}

TEST_F(Compare, SaysWhyASchemeIsRuledOut) {
  use("llama", R"("intermediate_size": 144)");
  asked_.dry_run = true;
  EXPECT_THAT(row_of(compared(), "W4A16_MXFP4", "ruled_out")["reason"].string(),
              AllOf(HasSubstr("down_proj"), HasSubstr("144 inputs")));
  use_large_config();
  asked_.gpu = "T4";
  EXPECT_THAT(row_of(compared(), "W4A8_AWQ", "ruled_out")["reason"].string(), HasSubstr("does not load"));
  EXPECT_THAT(report_.summary, HasSubstr("ruled out     W4A8_AWQ: "));
  asked_.algos = {"w4a8_awq"};
  const Field named = compared();
  EXPECT_THAT(row_of(named, "W4A8_AWQ")["reason"].string(), HasSubstr("does not load"));
  EXPECT_FALSE(named["recommended"].present());
}

TEST_F(Compare, AdvisesNoSecondQuantizationThatSavesNothing) {
  options_ = {.model = source_, .output = out_, .algo = "FP8_DYNAMIC", .calib = "none", .common = options_.common};
  quantized();
  asked_ = {.model = out_, .gpu = "H100", .algos = {"FP8"}, .calib = data_, .dry_run = true};
  const Field same = compared();
  EXPECT_TRUE(same["source"]["native"].boolean());
  EXPECT_THAT(same["reason"].string(), HasSubstr("serve it as it is"));
  asked_.algos = {"FP8", "W4A16"};
  EXPECT_EQ(compared()["reason"].string(), "smaller than the source");
}

TEST_F(Compare, CallsNativeWhatTheEngineOfItsKlMultiplies) {
  use_large_config();
  asked_.gpu = "L4";
  asked_.algos = {"FP8_BLOCK"};
  EXPECT_FALSE(row_of(compared(), "FP8_BLOCK_SCALES")["native"].boolean());  // vLLM widens these on Ada.
  asked_.target = "sglang";
  EXPECT_TRUE(row_of(compared(), "FP8_BLOCK_SCALES")["native"].boolean());
}

TEST(Recommendation, FollowsItsRule) {
  const Serving served(Claims({}, find_gpu("L4")), {});
  Shortlist list{.source = served};
  const auto add = [&](const char* algo, double kl, int gpus, bool native) {
    Candidate& row = list.candidates.emplace_back(QuantizeOptions{.algo = algo}, *find_scheme(algo), "", 0, served);
    row.serving.gpus = gpus;
    row.serving.native = native;
    row.measured = Comparison{.kl = {kl}};
    return recommend(list).candidate->job.algo;
  };
  EXPECT_EQ(add("NVFP4", 0.2, 1, true), "NVFP4");
  EXPECT_EQ(add("W4A16_MXFP4", 0.1, 2, false), "W4A16_MXFP4");
  EXPECT_EQ(add("W8A16", 0.001, 2, false), "W8A16");
  EXPECT_EQ(add("FP8", 0.02, 2, true), "FP8");
  EXPECT_EQ(add("FP8_BLOCK_SCALES", 0.01, 2, true), "FP8_BLOCK_SCALES");
  EXPECT_EQ(add("W4A16_AWQ", 0.04, 1, false), "W4A16_AWQ");
  EXPECT_EQ(recommend(list).reason, "KL of at most 0.05; of those, the fewest GPUs");
  list.candidates.back().serving.objection = "it does not load";
  EXPECT_EQ(recommend(list).candidate->job.algo, "FP8_BLOCK_SCALES");
}

TEST_F(Compare, EndsWithAQuotedCommandAndWritesAPage) {
  const Path odd = scratch_ / "it's <b>";
  rename_path(source_, odd);
  asked_.model = odd;
  asked_.algos = {"FP8", "W8A16"};
  asked_.html = scratch_ / "page.html";
  const Field report = compared();
  const std::string command = report["recommended_command"].string();
  EXPECT_THAT(command, HasSubstr(R"(/it'\''s <b>' --output 'it'\''s <b>-fp8' --algo FP8 --calib )"));
  EXPECT_THAT(report_.summary, EndsWith("\n" + command + "\n"));
  const std::string page = read_file(asked_.html, kMiB);
  EXPECT_THAT(page, AllOf(HasSubstr("<circle"), HasSubstr(">W8A16</text>"), Not(HasSubstr("s <b>"))));
  asked_.html = data_;
  EXPECT_THAT(error_of([&] { compared(); }), HasSubstr("no page that compare wrote"));
}

TEST_F(Compare, RefusesWhatItCannotMeasure) {
  const auto refusal_of = [](const CompareOptions& options) { return error_of([&] { compare(options); }); };
  EXPECT_THAT(refusal_of({.model = source_}), HasSubstr("no tokenizer"));
  EXPECT_THAT(refusal_of({.model = source_ / "config.json"}), HasSubstr("--dry-run"));
  EXPECT_THAT(refusal_of({.model = source_, .algos = {"FP9"}}), HasSubstr("--algo"));
  EXPECT_THAT(refusal_of({.model = source_, .gpu = "H1000"}), HasSubstr("--gpu"));
  EXPECT_THAT(refusal_of({.model = source_, .calib = "none"}), HasSubstr("--calib"));
}

}  // namespace
}  // namespace tare
