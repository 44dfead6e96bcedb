#include "base/threads.h"

#include <gmock/gmock.h>

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace tare {
namespace {

TEST(Threads, ALimitLastsForItsScope) {
  const ThreadLimit outer(3);
  {
    const ThreadLimit inner(5);
    const ThreadLimit unchanged(0);
    EXPECT_EQ(thread_count(), 5);
  }
  EXPECT_EQ(thread_count(), 3);
}

TEST(Threads, RangesDoNotDependOnTheThreads) {
  for (const int threads : {1, 3}) {
    const ThreadLimit limit(threads);
    std::vector<int64_t> ends(10);
    parallel_for(10, 4, [&](int64_t begin, int64_t end) { ends.at(begin) += end; });
    EXPECT_THAT(ends, testing::ElementsAre(4, 0, 0, 0, 8, 0, 0, 0, 10, 0));
  }
  parallel_for(0, 4, [](int64_t /*begin*/, int64_t /*end*/) { ADD_FAILURE(); });
}

TEST(Threads, LoopsNest) {
  const ThreadLimit limit(3);
  std::atomic<int64_t> items = 0;
  parallel_for(6, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    parallel_for(7, 2, [&](int64_t begin, int64_t end) { items += end - begin; });
  });
  EXPECT_EQ(items, 42);
}

TEST(Threads, ATaskHasOneThreadEvenIfItIsAlone) {
  const ThreadLimit limit(3);
  for (const int64_t count : {1, 5}) parallel_tasks(count, [](int64_t /*task*/) { EXPECT_EQ(thread_count(), 1); });
  EXPECT_EQ(thread_count(), 3);
}

// The test preset makes threads wait passively, so that they neither spin nor wake for a task. OpenMP reads that
// setting once, so these checks run in a new process without it.
void expect_with_default_waiting(const std::function<bool()>& holds) {
  parallel_tasks(2, [](int64_t /*task*/) {});  // This process has now read the setting.
  ::unsetenv("OMP_WAIT_POLICY");               // NOLINT(concurrency-mt-unsafe): the other threads are waiting.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(std::_Exit(holds() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(Threads, JobsLendTheirIdleThreadsToTheOthersLoops) {
  expect_with_default_waiting([] {
    const ThreadLimit limit(4);
    limit_spinning();
    std::array<std::atomic<int>, 2> started{};
    std::atomic<int> met = 0;
    // Each job's two tasks wait for one another, which one thread could not do.
    parallel_jobs(2, [&](int64_t job) {
      if (!is_in_job()) return;
      parallel_tasks(2, [&](int64_t /*task*/) {
        ++started.at(job);
        for (int waits = 0; started.at(job) < 2 && waits < 10'000; ++waits)
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        if (started.at(job) == 2 && thread_count() == 1) ++met;
      });
    });
    return met == 4 && !is_in_job();
  });
}

// By default the idle thread would spin for all of this wait.
TEST(Threads, AWaitingThreadLeavesItsCore) {
  expect_with_default_waiting([] {
    const ThreadLimit limit(2);
    limit_spinning();
    parallel_tasks(2, [](int64_t /*task*/) {});
    const std::clock_t start = std::clock();
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return std::clock() - start < CLOCKS_PER_SEC / 20;
  });
}

TEST(Threads, TheLowestJobsFailureIsRethrown) {
  const ThreadLimit limit(8);
  const auto fail_from_1 = [](int64_t job) {
    parallel_tasks(9, [&](int64_t task) {
      if (job >= 1 && task >= 3) throw std::runtime_error(std::to_string((10 * job) + task));
    });
  };
  EXPECT_THAT([&] { parallel_jobs(3, fail_from_1); }, testing::ThrowsMessage<std::runtime_error>(testing::StrEq("13")));
}

TEST(Threads, TheLowestFailureIsRethrown) {
  const ThreadLimit limit(3);
  const auto fail_from_17 = [](int64_t begin, int64_t /*end*/) {
    if (begin >= 17) throw std::runtime_error(std::to_string(begin));
  };
  EXPECT_THAT([&] { parallel_for(100, 1, fail_from_17); },
              testing::ThrowsMessage<std::runtime_error>(testing::StrEq("17")));
}

}  // namespace
}  // namespace tare
