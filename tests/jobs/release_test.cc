// What users stored with release 0.1 must open in every later one. That release wrote everything in release_0_1/ from
// the random Llama in its source/, with the options of FirstRelease, and the figures here are those that it measured.
// unfinished/ and cache/ are what it left when it was killed after the first layer. Never write these files again.
#include "job_test.h"

namespace tare {
namespace {

// The program is in build/PRESET. A path from the compiler would keep clones from sharing their compiled objects.
Path stored_folder() { return real_path("/proc/self/exe").parent_path() / "../../tests/jobs/release_0_1"; }

class FirstRelease : public JobTest {
 protected:
  FirstRelease() {
    remove_path(source_);
    using enum std::filesystem::copy_options;
    std::filesystem::copy(stored_folder(), scratch_.folder(), recursive | overwrite_existing);
    // A source's fingerprint has its files' times, which git does not keep.
    const auto time = std::chrono::file_clock::from_sys(std::chrono::sys_days(std::chrono::year(2026) / 1 / 1));
    for (const Path& file : list_folder(source_)) std::filesystem::last_write_time(file, time);
  }
};

TEST_F(FirstRelease, ItsCheckpointsVerifyAndHaveTheKlThatItMeasured) {
  for (const auto& [name, kl] :
       {std::pair("modelopt", 0.028243), {"compressed-tensors", 0.008002}, {"gptq", 0.007868}, {"mixed", 0.012672}}) {
    const Report verified = verify({.checkpoint = scratch_ / name, .against = source_});
    EXPECT_TRUE(verified.passed) << verified.summary;
    // On another processor a last bit may move a rounded activation to the next level.
    EXPECT_NEAR(score(scratch_ / name, source_), kl, 0.03 * kl) << name;
  }
}

TEST_F(FirstRelease, ItsRecipeGivesEachLayerTheSameScheme) {
  options_.algo = options_.kv_cache = "";
  options_.recipe = scratch_ / "mixed/tare_recipe.yaml";
  quantized();
  const auto schemes_in = [](const Path& folder) {
    return Field::read(folder / "hf_quant_config.json")["quantization"]["quantized_layers"];
  };
  const auto stored = schemes_in(scratch_ / "mixed").members();
  ASSERT_EQ(stored.size(), 2 * 7);
  for (const auto& [name, scheme] : stored) EXPECT_EQ(schemes_in(out_)[name].json(), scheme.json()) << name;
}

TEST_F(FirstRelease, TodaysReportHasEveryKeyOfItsReport) {
  options_.transforms = true;
  quantized();
  const Field now = Field::read(out_ / "tare_report.json");
  for (const auto& [key, value] : Field::read(scratch_ / "modelopt/tare_report.json").members()) {
    EXPECT_TRUE(now[key].exists()) << key;
    EXPECT_STREQ(now[key].json().type_name(), value.json().type_name()) << key;
  }
}

TEST_F(FirstRelease, ItsReportMarksItsOutputAsOneThatMayBeReplaced) {
  options_.output = scratch_ / "gptq";
  options_.overwrite = true;
  // The report is the last file that a job writes.
  std::filesystem::last_write_time(scratch_ / "gptq/tare_report.json", std::chrono::file_clock::now());
  quantize(options_);
  EXPECT_EQ(json_of(inspect({.path = options_.output}))["quant_algo"].string(), "NVFP4");
}

TEST_F(FirstRelease, ItsUnfinishedRunIsFinished) {
  options_.output = scratch_ / "unfinished";
  EXPECT_EQ(json_of(quantize(options_))["resumed_layers"].integer(), 1);
  const TinyCheckpoint finished = TinyCheckpoint::read(options_.output);
  const TinyCheckpoint unbroken = TinyCheckpoint::read(scratch_ / "modelopt");
  EXPECT_EQ(finished.tensors.size(), unbroken.tensors.size());
  for (const auto& [name, tensor] : unbroken.tensors) {
    EXPECT_TRUE(name.starts_with("model.layers.1.") || finished.tensors.at(name) == tensor) << name;
  }
  EXPECT_NEAR(score(options_.output, source_), 0.028243, 0.006);
}

TEST_F(FirstRelease, ItsUnfinishedEvaluationIsFinished) {
  EvaluateOptions options = evaluation(source_);
  std::vector<double> fractions;
  options.common.progress = [&](const ProgressUpdate& update) { fractions.push_back(update.fraction); };
  EXPECT_NEAR(json_of(evaluate(options))["score"].number(), 119.13726, 1e-3);
  EXPECT_THAT(list_folder(scratch_ / "cache/evaluations"), testing::IsEmpty());
  EXPECT_EQ(fractions.at(0), 0.5);
}

}  // namespace
}  // namespace tare
