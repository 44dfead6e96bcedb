#include <set>

#include "job_test.h"
#include "support/gpu.h"
#include "text/byte_tokenizer.h"

namespace tare {
namespace {

using testing::HasSubstr;

struct Halted : std::exception {};

class Distillation : public JobTest {
 protected:
  Distillation() {
    use("llama");
    options_.algo = "W4A16_AWQ";
    options_.group_size = 16;
    options_.kv_cache = "";
    options_.method = "distill";
    options_.distill_tokens = 6000;
    options_.common.progress = [this](const ProgressUpdate& update) {
      if (update.fraction < 1) tasks_.emplace(update.task);
      if (update.task == "distilling" && update.fraction >= stop_at_) throw Halted();
    };
  }

  void use(std::string_view family, std::string_view changes = "") {
    model_ = TinyCheckpoint::random(tiny_config(family, fmt::format(R"("vocab_size": 264{})", changes)));
    model_.write(source_);
    write_byte_tokenizer(scratch_, kAddsBos);
    rename_path(scratch_ / "tokenizer.json", source_ / "tokenizer.json");
  }

  // Quantizes by `best` into another folder.
  TinyCheckpoint solved() const {
    QuantizeOptions options = options_;
    options.output = scratch_ / "solved";
    options.method = "";
    options.distill_tokens = 0;
    options.overwrite = true;
    quantize(options);
    return TinyCheckpoint::read(options.output);
  }

  // Returns the last two parts of the names of the tensors that differ.
  static std::set<std::string> changed(const TinyCheckpoint& before, const TinyCheckpoint& after) {
    std::set<std::string> kinds;
    for (const auto& [name, tensor] : before.tensors) {
      if (tensor != after.tensors.at(name)) kinds.insert(leaf_of(parent_of(name)) + "." + leaf_of(name));
    }
    return kinds;
  }

  void stop_after_a_step() {
    remove_path(out_);
    stop_at_ = 0.3;
    EXPECT_THROW(quantize(options_), Halted);
    stop_at_ = 2;
    tasks_.clear();
  }

  Field record() const { return json_of(report_)["distillation"]; }

  std::set<std::string> tasks_;
  double stop_at_ = 2;
};

TEST_F(Distillation, ChangesOnlyScalesAndGainsAndLowersTheKlOfTheFiles) {
  options_.distill_tokens = 20'000;
  options_.layout = "awq";
  EXPECT_THAT(changed(solved(), quantized()),
              testing::UnorderedElementsAre("q_proj.scales", "k_proj.scales", "v_proj.scales", "o_proj.scales",
                                            "gate_proj.scales", "up_proj.scales", "down_proj.scales", "norm.weight",
                                            "input_layernorm.weight", "post_attention_layernorm.weight"));
  EXPECT_LT(record()["kl_after"].number(), 0.97 * record()["kl_before"].number());
  EXPECT_TRUE(json_of(report_)["adapters_fit"].boolean());
  EXPECT_THAT(report_.summary, HasSubstr("on held-back text of the model's own\n"));
  data_ = write_windows(scratch_ / "other.jsonl", random_windows(std::vector<int64_t>(32, 64), 264, 5));
  EXPECT_LT(score(out_, source_), 0.97 * score(scratch_ / "solved", source_));
  EXPECT_TRUE(json_of(verify({.checkpoint = out_, .against = source_}))["ok"].boolean());
  convert({.checkpoint = out_, .output = scratch_ / "converted", .layout = "gptq"});
  EXPECT_TRUE(json_of(verify({.checkpoint = scratch_ / "converted", .against = source_}))["ok"].boolean());
}

TEST_F(Distillation, LeavesCoarseScalesAndExcludedBranchesAlone) {
  options_.algo = "W4A16_NVFP4";
  options_.group_size = 0;
  options_.scope = "mlp";
  EXPECT_THAT(changed(solved(), quantized()), testing::ElementsAre("norm.weight", "post_attention_layernorm.weight"));
}

TEST_F(Distillation, IsUndoneIfItGainsNothing) {
  // With a head of zeros, every model gives the same logits.
  std::ranges::fill(model_.tensors.at("lm_head.weight").bytes, std::byte{0});
  rename_path(source_ / "tokenizer.json", scratch_ / "tokenizer.json");
  rename_path(scratch_ / "tokenizer.json", model_.write(source_) / "tokenizer.json");
  EXPECT_THAT(changed(solved(), quantized()), testing::IsEmpty());
  EXPECT_FALSE(record()["kept"].boolean());
  EXPECT_THAT(report_.summary, HasSubstr("so the training was undone"));
}

TEST_F(Distillation, ResumesToTheSameBytesOnOtherThreadsWithoutSolvingAgain) {
  use("mixtral", R"(, "num_local_experts": 4, "num_experts_per_tok": 2)");
  quantized();
  ASSERT_TRUE(record()["kept"].boolean());
  const auto expected = repeatable_files_in(out_);
  options_.common.threads = 3;
  for (const bool is_damaged : {false, true}) {
    stop_after_a_step();
    EXPECT_FALSE(path_exists(out_ / "config.json"));
    if (is_damaged) File::open_to_write(out_ / ".tare-staging/scratch/distillation").write(8, "damage");
    report_ = quantize(options_);
    EXPECT_EQ(record()["resumed_steps"].integer(), is_damaged ? 0 : 1);
    EXPECT_TRUE(repeatable_files_in(out_) == expected);
    EXPECT_THAT(tasks_, testing::Not(testing::Contains(testing::AnyOf("quantizing", HasSubstr("writing")))));
  }
  stop_after_a_step();
  options_.distill_tokens = 7000;
  EXPECT_THAT(refusal(), HasSubstr("with a different set of options"));
}

TEST_F(Distillation, GainsAsMuchOnAGpu) {
  options_.distill_tokens = 1000;
  options_.layout = "awq";  // One step moves F16 scales, but not BF16 ones.
  quantized();
  const auto gain = [&] { return record()["kl_before"].number() - record()["kl_after"].number(); };
  const double expected = gain();
  const TestGpu gpu;
  options_.common.device = "cuda";
  quantized();
  EXPECT_GT(expected, 0);
  EXPECT_NEAR(gain(), expected, 0.2 * expected);
}

TEST_F(Distillation, IsCountedByADryRun) {
  options_.dry_run = true;
  options_.distill_tokens = 100'000'000;
  const Field distilling = json_of(quantize(options_));
  options_.method = "";
  options_.distill_tokens = 0;
  const Field solving = json_of(quantize(options_));
  EXPECT_GT(distilling["estimated_seconds"].number(), 100 * solving["estimated_seconds"].number());
  EXPECT_GT(distilling["peak_memory"].integer(), solving["peak_memory"].integer());
}

TEST_F(Distillation, RefusesWhatItCannotDoBeforeAnyWork) {
  options_.distill_tokens = 10;
  EXPECT_THAT(refusal(), HasSubstr("1000"));
  options_.distill_tokens = 6000;
  options_.method = "";
  EXPECT_THAT(refusal(), HasSubstr("add --method distill"));
  options_.method = "";
  options_.distill_tokens = 0;
  options_.recipe = scratch_.write("recipe.yaml", "method: distill\nsteps: {solver: false}\n");
  EXPECT_THAT(refusal(), HasSubstr("it follows the solver"));
  options_.recipe = "";
  options_.method = "distill";
  remove_path(source_ / "tokenizer.json");
  EXPECT_THAT(refusal(), HasSubstr("it needs a tokenizer"));
  use("nemotron_h", R"(, "hybrid_override_pattern": "*M", "mamba_num_heads": 4, "mamba_head_dim": 8, "n_groups": 1,
      "ssm_state_size": 8)");
  EXPECT_THAT(refusal(), testing::AllOf(HasSubstr("layers.1.mixer"), HasSubstr("no backward pass")));
  EXPECT_THAT(tasks_, testing::IsEmpty());
}

}  // namespace
}  // namespace tare
