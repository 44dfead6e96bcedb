#include "pipeline/resume/save_schedule.h"

#include <gtest/gtest.h>

namespace tare {
namespace {

// 80 layers save 4.3 GB each time, as a 70B model's do. Returns the share of the time that goes to saving.
double saving_share(std::chrono::seconds layer, std::chrono::seconds save) {
  constexpr int64_t kBytes = 4'300'000'000;
  SaveSchedule::Clock::time_point now;
  SaveSchedule schedule(now);
  int saves = 0;
  for (int done = 0; done < 80; ++done) {
    now += layer;
    if (!schedule.is_due(kBytes, now)) continue;
    schedule.record(kBytes, static_cast<double>(save.count()), now + save);
    now += save;
    ++saves;
  }
  return std::chrono::duration<double>(saves * save) / now.time_since_epoch();
}

TEST(SaveSchedule, SpendsUpToAFiftiethOfTheTimeOnAnyDisk) {
  using namespace std::chrono_literals;
  for (const auto save : {1s, 9s, 40s}) {
    EXPECT_NEAR(saving_share(50s, save), 0.015, save < 40s ? 0.005 : 0.006) << save;
  }
  EXPECT_DOUBLE_EQ(saving_share(999s, 1s), 0.001);
}

TEST(SaveSchedule, AlwaysSavesASmallJob) {
  SaveSchedule schedule;
  schedule.record(1000, 3600);
  EXPECT_TRUE(schedule.is_due(1000));
  EXPECT_FALSE(schedule.is_due(1'000'000'000));
}

}  // namespace
}  // namespace tare
