// tare_time_regions MODEL OUT CALIB SAMPLES THREADS runs the default NVFP4 job on one core, cut into tasks as for that
// many threads, and times every task. It prints the seconds outside the parallel loops, in all, and on those threads.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <queue>
#include <stdexcept>

#include "base/stopwatch.h"
#include "base/threads.h"
#include "tare/tare.h"

namespace {

// Starting a loop's threads and meeting them again takes about this long on a large machine.
constexpr double kBarrierSeconds = 10e-6;

// In OpenMP's guided schedule, whichever thread is free takes a share of the tasks that are left.
double loop_seconds(const std::vector<double>& tasks, int threads) {
  std::priority_queue free_at(std::greater{}, std::vector<double>(threads));
  double end = 0;
  for (auto next = tasks.begin(); next != tasks.end();) {
    const auto last = next + std::max<ptrdiff_t>((tasks.end() - next) / threads / 2, 1);
    const double done = std::accumulate(next, last, free_at.top());
    free_at.pop();
    free_at.push(done);
    end = std::max(end, done);
    next = last;
  }
  return end + kBarrierSeconds;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 6) throw std::invalid_argument("usage: tare_time_regions MODEL OUT CALIB SAMPLES THREADS");
  const int threads = std::stoi(arguments[5]);
  double in_tasks = 0;
  double in_loops = 0;
  double modelling = 0;
  tare::time_tasks([&](const std::vector<double>& tasks) {
    modelling += tare::seconds_of([&] {
      in_tasks = std::accumulate(tasks.begin(), tasks.end(), in_tasks);
      in_loops += loop_seconds(tasks, threads);
    });
  });
  const double whole = tare::seconds_of([&] {
    tare::quantize({.model = arguments[1],
                    .output = arguments[2],
                    .algo = "NVFP4",
                    .calib = arguments[3],
                    .calib_samples = std::stoi(arguments[4]),
                    .overwrite = true,
                    .common = {.threads = threads}});
  });
  const double serial = whole - modelling - in_tasks;
  fmt::println("{} {} {}", serial, serial + in_tasks, serial + in_loops);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
