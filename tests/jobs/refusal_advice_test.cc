// The options that a refusal advises make the job go through.
#include <random>

#include "base/strings.h"
#include "job_test.h"

namespace tare {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;

constexpr std::string_view kOddShape = R"("hidden_size": 256, "intermediate_size": 384, "head_dim": 128,
    "num_local_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 384)";

void set_option(QuantizeOptions& options, std::string_view name, const std::string& value) {
  if (name == "--group-size") {
    options.group_size = value.empty() ? 0 : std::stoi(value);
    return;
  }
  const std::map<std::string_view, std::string*> texts{{"--algo", &options.algo},
                                                       {"--layout", &options.layout},
                                                       {"--kv-cache", &options.kv_cache},
                                                       {"--scale-fmt", &options.scale_fmt}};
  *texts.at(name) = value;
}

// Of "pass --algo FP8 --kv-cache none, and leave --layout and --group-size out".
void follow(std::string advice, QuantizeOptions& options) {
  std::erase(advice, ',');
  const auto words = split(advice, ' ');
  bool omits = false;
  for (size_t i = 0; i < words.size(); ++i) {
    omits = omits || words[i] == "leave";
    if (words[i].starts_with("--")) set_option(options, words[i], omits ? "" : std::string(words[i + 1]));
  }
}

class RefusalAdvice : public JobTest {
 protected:
  // Empty if the job is planned.
  std::string advice_for(const QuantizeOptions& options) {
    try {
      quantize(options);
      return "";
    } catch (const Error& error) {
      cause_ = error.problem().cause;
      return error.problem().remedy;
    }
  }

  QuantizeOptions plan_of(std::string_view family) const {
    return {.model = scratch_.write("config.json", dump_json(tiny_config(family, kOddShape))), .dry_run = true};
  }

  std::string cause_;
};

TEST_F(RefusalAdvice, WorksWhenItIsFollowed) {
  std::mt19937 random(17);  // NOLINT(bugprone-random-generator-seed): the cases are the same in every run.
  const auto one_of = [&](std::initializer_list<const char*> choices) -> std::string {
    return choices.begin()[random() % choices.size()];
  };
  int followed = 0;
  for (int round = 0; round < 120; ++round) {
    QuantizeOptions options = plan_of(one_of({"llama", "qwen3_moe", "mixtral", "gpt_oss"}));
    options.algo = one_of({"FP8", "FP8_BLOCK", "MXFP8", "NVFP4A16", "MXFP4A16", "W4A16_ASYM", "W4A8_AWQ", "W8A8"});
    options.target = one_of({"vllm", "trtllm", "sglang", "transformers", "vllm,sglang,trtllm", "transformers,trtllm"});
    options.gpu = one_of({"", "A100", "H100", "RTX5090"});
    options.layout = one_of({"", "", "modelopt", "awq"});
    options.kv_cache = one_of({"", "", "FP8", "INT8"});
    if (options.algo == "W4A16_ASYM") options.group_size = 32;
    if (options.algo == "FP8_BLOCK") options.scale_fmt = "ue8m0";
    const std::string advice = advice_for(options);
    if (!advice.starts_with("pass --") && !advice.starts_with("leave --")) continue;
    follow(advice, options);
    EXPECT_EQ(advice_for(options), "") << "round " << round << ", after \"" << advice << "\": " << cause_;
    ++followed;
  }
  EXPECT_GT(followed, 40);
}

TEST_F(RefusalAdvice, IsTheLeastChange) {
  QuantizeOptions options = plan_of("llama");
  options.algo = "FP8";
  options.layout = "modelopt";
  options.target = "trtllm,transformers";
  EXPECT_EQ(advice_for(options), "leave --layout out");
  options.algo = "W4A16";
  options.layout = "";
  options.target = "trtllm";
  options.group_size = 32;
  EXPECT_EQ(advice_for(options), "pass --group-size 128");
}

TEST_F(RefusalAdvice, ComesWithTheReasonOfTheNearestLayout) {
  QuantizeOptions options = plan_of("llama");
  options.algo = "W8A16";
  options.target = "trtllm";
  options.gpu = "B200";
  advice_for(options);
  EXPECT_THAT(cause_, AllOf(HasSubstr("it is not known whether"), HasSubstr("modelopt layout")));
}

TEST_F(RefusalAdvice, AJobThatNothingLoadsIsWarnedOf) {
  QuantizeOptions options = plan_of("qwen3_moe");
  options.algo = "W4A8_AWQ";
  options.gpu = "L4";
  const Report report = quantize(options);
  EXPECT_THAT(report.warnings, testing::Contains(HasSubstr("no engine is known to load the output on L4")));
  EXPECT_THAT(report.summary, EndsWith(" of weights\n"));
}

}  // namespace
}  // namespace tare
