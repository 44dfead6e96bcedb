#include "job_test.h"

namespace tare {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class EarlyWarnings : public JobTest {
 protected:
  EarlyWarnings() {
    model_.write(source_);
    options_.common.progress = [this](const ProgressUpdate& /*update*/) { working_ = true; };
    options_.common.on_warning = [this](std::string_view warning) {
      EXPECT_FALSE(working_) << warning;
      early_.emplace_back(warning);
    };
  }

  void expect_both(const Report& report) const {
    EXPECT_TRUE(working_);
    EXPECT_THAT(early_, ElementsAre(HasSubstr("more than the model's context"), HasSubstr("only 3 of the 5 windows")));
    for (const std::string& warning : early_) EXPECT_THAT(report.warnings, Contains(warning).Times(1));
  }

  bool working_ = false;
  std::vector<std::string> early_;
};

TEST_F(EarlyWarnings, ComeBeforeAnEvaluation) {
  EvaluateOptions options = evaluation(source_);
  options.samples = 5;
  options.length = 100'000;
  expect_both(evaluate(options));
}

TEST_F(EarlyWarnings, ComeBeforeACalibration) {
  options_.method = "max";
  options_.calib_samples = 5;
  options_.calib_length = 100'000;
  expect_both(quantize(options_));
}

}  // namespace
}  // namespace tare
