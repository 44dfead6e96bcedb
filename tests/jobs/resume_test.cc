#include <cerrno>
#include <set>

#include "job_test.h"

namespace tare {
namespace {

using testing::HasSubstr;
using Files = std::map<std::string, std::string>;

struct Interrupted : std::exception {};

class Resuming : public JobTest {
 protected:
  Resuming() { use("llama"); }

  void use(const std::string& family) {
    remove_path(source_);
    TinyCheckpoint::random(tiny_config(family, R"("num_hidden_layers": 3)")).write(source_);
  }

  static std::string findings_of(const Report& report) {
    Json json = json_of(report).json();
    for (const char* key : {"resumed_layers", "command"}) json.erase(key);
    return json.dump();
  }

  void run_unbroken() {
    quantized();
    expected_ = repeatable_files_in(out_);
    remove_path(out_);
  }

  // Returns the layers that it did not repeat.
  int64_t finish() {
    const Report report = quantize(options_);
    EXPECT_TRUE(repeatable_files_in(out_) == expected_);
    EXPECT_EQ(findings_of(report), findings_of(report_));
    remove_path(out_);
    return json_of(report)["resumed_layers"].integer();
  }

  void interrupt_at(double fraction) {
    QuantizeOptions options = options_;
    options.common.progress = [&](const ProgressUpdate& update) {
      if (update.task == "quantizing" && update.fraction >= fraction) throw Interrupted();
    };
    EXPECT_THROW(quantize(options), Interrupted);
    EXPECT_FALSE(path_exists(out_ / "config.json"));
  }

  // A copy of the folder, taken at a step, is what a kill at that step would leave. Tensors' own writes are sampled.
  void expect_resumption_from_each_kill() {
    run_unbroken();
    std::vector<Path> leftovers;
    int64_t writes = 0;
    inject_file_fault([&](std::string_view operation, const Path& path) {
      if (operation == "write" && path.extension() == ".safetensors" && ++writes % 23 != 0) return 0;
      leftovers.push_back(scratch_ / std::to_string(leftovers.size()));
      std::filesystem::copy(out_, leftovers.back(), std::filesystem::copy_options::recursive);
      return 0;
    });
    quantize(options_);
    inject_file_fault({});
    std::vector<int64_t> resumed;
    for (const Path& leftover : leftovers) {
      remove_path(out_);
      rename_path(leftover, out_);
      if (!path_exists(out_ / "config.json")) resumed.push_back(finish());
    }
    EXPECT_TRUE(std::ranges::is_sorted(resumed));
    EXPECT_THAT(std::set(resumed.begin(), resumed.end()), testing::ElementsAre(0, 1, 2));
  }

  Files expected_;
};

TEST_F(Resuming, ASolverGoesOnFromAKillAtAnyStep) {
  options_.shard_size = "10kB";
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, AMixtureGoesOnFromAKillAtAnyStep) {
  use("mixtral");
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, AJobWithoutDataGoesOnFromAKillAtAnyStep) {
  options_.calib = "none";
  expect_resumption_from_each_kill();
}

TEST_F(Resuming, EachWriteSyncAndRenameMayFail) {
  options_.method = "max";
  run_unbroken();
  std::set<int64_t> resumed;
  for (int failing = 0;; ++failing) {
    int step = 0;
    inject_file_fault(
        [&](std::string_view /*operation*/, const Path& /*path*/) { return step++ == failing ? EIO : 0; });
    try {
      quantize(options_);
      EXPECT_EQ(step, failing) << "a failure went unreported";
      break;
    } catch (const Error& error) {
      EXPECT_EQ(error.problem().fault, Fault::kMachine);
      ASSERT_FALSE(path_exists(out_ / "config.json")) << error.what();
    }
    inject_file_fault({});
    resumed.insert(finish());
  }
  EXPECT_THAT(resumed, testing::ElementsAre(0, 1, 2));
}

TEST_F(Resuming, FinishedLayersAreNotRoundedAgain) {
  for (const std::string& calib : {options_.calib, std::string("none")}) {
    options_.calib = calib;
    options_.common.progress = nullptr;
    run_unbroken();
    interrupt_at(0.8);
    double first = 1;
    options_.common.progress = [&](const ProgressUpdate& update) {
      if (update.task == "quantizing") first = std::min(first, update.fraction);
    };
    EXPECT_EQ(finish(), 2);
    EXPECT_NEAR(first, 2.0 / 3, 1e-6);
  }
}

TEST_F(Resuming, FormatsAreNotTriedAgain) {
  options_.algo = "MIXED_PRECISION";
  options_.formats = {"NVFP4", "FP8"};
  options_.bits = 9;
  run_unbroken();
  interrupt_at(0);
  options_.common.progress = [](const ProgressUpdate& update) {
    EXPECT_TRUE(update.task != "trying formats" || update.fraction > 0.99);
  };
  EXPECT_EQ(finish(), 0);
}

TEST_F(Resuming, ChangedInputsAreRefusedAndTheWorkIsKept) {
  run_unbroken();
  interrupt_at(0.3);
  const QuantizeOptions same = options_;
  const auto refusal_of = [&](const auto& change) {
    change();
    std::string message = refusal();
    options_ = same;
    return message;
  };
  EXPECT_THAT(refusal_of([&] { options_.method = "mse"; }),
              HasSubstr("unfinished run with a different set of options"));
  EXPECT_THAT(refusal_of([&] { options_.calib_samples = 2; }), HasSubstr("a different calibration text"));
  EXPECT_THAT(refusal_of([&] { options_.recipe = scratch_.write("recipe.yaml", "steps: {rotation: false}"); }),
              HasSubstr("a different recipe"));
  EXPECT_THAT(refusal_of([&] { options_.exclude = {"misspelt"}; }), HasSubstr("matches no module"));
  EXPECT_THAT(error_of([&] { convert({.checkpoint = source_, .output = out_, .layout = "plain"}); }),
              HasSubstr("unfinished run"));
  options_.common.max_memory = "1G";
  EXPECT_EQ(finish(), 1);
}

TEST_F(Resuming, AChangedSourceTakesOverwrite) {
  run_unbroken();
  interrupt_at(0.3);
  use("llama");
  EXPECT_THAT(refusal(), HasSubstr("a different source"));
  options_.overwrite = true;
  EXPECT_EQ(finish(), 0);
}

TEST_F(Resuming, AnotherMachineGoesOnWithAWarning) {
  interrupt_at(0.3);
  options_.common.threads = 2;
  EXPECT_THAT(quantize(options_).warnings, testing::Contains(HasSubstr("its bytes may differ")));
}

TEST_F(Resuming, DamageIsNamed) {
  run_unbroken();
  const Path work = out_ / ".tare-staging";
  for (const char* name : {"scratch/streams-1-0", "files/model.safetensors"}) {
    interrupt_at(0.3);
    File::open_or_create(work / name).resize(100);
    EXPECT_THAT(refusal(Fault::kMachine), HasSubstr("wrong size"));
    remove_path(out_);
  }
  interrupt_at(0.3);
  write_file(work / "scratch/resume.json", R"({"resume_version": 2})");
  EXPECT_THAT(refusal(), HasSubstr("resume_version"));
  options_.overwrite = true;
  EXPECT_EQ(finish(), 0);
}

}  // namespace
}  // namespace tare
