#include "base/progress.h"

#include <gtest/gtest.h>

#include <thread>

namespace tare {
namespace {

class ProgressTest : public testing::Test {
 protected:
  ProgressUpdate last_;
  ProgressSink sink_ = [this](const ProgressUpdate& update) { last_ = update; };
};

TEST_F(ProgressTest, OnlyFinishReportsOne) {
  Progress progress(sink_, "work", 8);
  EXPECT_EQ(last_.task, "work");
  EXPECT_LT(last_.seconds_left, 0);
  progress.advance(2);
  EXPECT_EQ(last_.fraction, 0.25);
  progress.advance(100);
  EXPECT_LT(last_.fraction, 1);
  EXPECT_EQ(last_.seconds_left, 0);
  progress.finish();
  EXPECT_EQ(last_.fraction, 1);
}

TEST_F(ProgressTest, EarlierWorkCountsForTheFractionButNotForTheSpeed) {
  Progress progress(sink_, "work", 2000, 1000);
  EXPECT_EQ(last_.fraction, 0.5);
  EXPECT_LT(last_.seconds_left, 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  progress.advance(1);
  EXPECT_GE(last_.seconds_left, 9.99);
}

TEST_F(ProgressTest, NoWorkAndNoSinkAreFine) {
  Progress(sink_, "work", 0).advance(0);
  EXPECT_EQ(last_.fraction, 0);
  EXPECT_NO_THROW(Progress({}, "work", 1).finish());
}

}  // namespace
}  // namespace tare
