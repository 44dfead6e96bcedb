// tare_time_regions MODEL OUT CALIB SAMPLES THREADS runs the default NVFP4 job on one core, cut into tasks as for that
// many threads, and times every task. It prints the seconds outside the parallel loops, in all, and on those threads.
// Standard error gets the same for each loop in the source, with the serial time that comes just before it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <numeric>
#include <queue>

#include "base/stopwatch.h"
#include "base/threads.h"
#include "tare/tare.h"

namespace {

using Clock = std::chrono::steady_clock;

// Starting a loop's threads and meeting them again takes about this long on a large machine.
constexpr double kBarrierSeconds = 10e-6;

// Some serial work, and then a parallel loop.
struct Region {
  double serial = 0;
  std::vector<double> tasks;

  double in_tasks() const { return std::reduce(tasks.begin(), tasks.end()); }

  // Whichever thread is free takes the next task or, in OpenMP's guided schedule, a share of those that are left.
  double seconds_on(int64_t threads, bool guided) const {
    if (threads <= 1 || tasks.empty()) return serial + in_tasks();
    std::priority_queue free_at(std::greater{}, std::vector<double>(threads));
    double end = 0;
    for (auto next = tasks.begin(); next != tasks.end();) {
      const auto last = next + (guided ? std::max<ptrdiff_t>((tasks.end() - next) / threads / 2, 1) : 1);
      const double done = std::accumulate(next, last, free_at.top());
      free_at.pop();
      free_at.push(done);
      end = std::max(end, done);
      next = last;
    }
    return serial + end + kBarrierSeconds;
  }
};

using Job = std::vector<Region>;

// A job starts when a thread is free, and each of its loops has an equal share of the threads.
double seconds_of_jobs(const std::vector<Job>& jobs, int64_t threads) {
  using Event = std::tuple<double, size_t, size_t>;  // At this time, this job reaches this region.
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events;
  size_t started = 0;
  while (started < std::min<size_t>(jobs.size(), threads)) events.emplace(0, started++, 0);
  double end = 0;
  for (int64_t unfinished = std::ssize(jobs); !events.empty();) {
    const auto [now, job, region] = events.top();
    events.pop();
    end = now;
    if (region < jobs[job].size()) {
      events.emplace(now + jobs[job][region].seconds_on(threads / unfinished, false), job, region + 1);
      continue;
    }
    --unfinished;
    if (started < jobs.size()) events.emplace(now, started++, 0);
  }
  return end + kBarrierSeconds;
}

struct Seconds {
  double serial = 0;
  double on_one = 0;
  double on_all = 0;
};

class Timer final : public tare::TaskTimer {
 public:
  explicit Timer(int threads) : threads_(threads) {}

  void run_tasks(int64_t count, const std::function<void(int64_t)>& task, tare::Where where) override {
    Region region{serial_seconds(), std::vector<double>(count)};
    const tare::ThreadLimit one(1);
    for (int64_t index = 0; index < count; ++index) region.tasks[index] = tare::seconds_of([&] { task(index); });
    if (job_ != nullptr) {
      job_->push_back(std::move(region));
    } else {
      const std::string_view file = where.file_name();
      add(fmt::format("{}:{}", file.substr(file.rfind('/') + 1), where.line()),
          {region.serial, region.serial + region.in_tasks(), region.seconds_on(threads_, true)});
    }
    since_ = Clock::now();
  }

  void run_jobs(int64_t count, const std::function<void(int64_t)>& job) override {
    const double serial = serial_seconds();
    std::vector<Job> jobs(count);
    double in_jobs = 0;
    for (int64_t index = 0; index < count; ++index) {
      job_ = &jobs[index];
      since_ = Clock::now();
      job(index);
      job_->push_back({serial_seconds()});
      for (const Region& region : *job_) in_jobs += region.serial + region.in_tasks();
    }
    job_ = nullptr;
    add("waves", {serial, serial + in_jobs, serial + seconds_of_jobs(jobs, threads_)});
    since_ = Clock::now();
  }

  void print() {
    const double serial = serial_seconds();
    add("the end", {serial, serial, serial});
    Seconds all;
    for (const auto& [name, own] : loops_) {
      fmt::println(stderr, "{:<24}{:8.3f}{:9.3f}{:8.3f}", name, own.serial, own.on_one, own.on_all);
      all = {all.serial + own.serial, all.on_one + own.on_one, all.on_all + own.on_all};
    }
    fmt::println("{} {} {}", all.serial, all.on_one, all.on_all);
  }

 private:
  double serial_seconds() const { return std::chrono::duration<double>(Clock::now() - since_).count(); }

  void add(const std::string& name, const Seconds& more) {
    Seconds& sum = loops_[name];
    sum = {sum.serial + more.serial, sum.on_one + more.on_one, sum.on_all + more.on_all};
  }

  int threads_;
  Clock::time_point since_ = Clock::now();
  Job* job_ = nullptr;
  std::map<std::string, Seconds> loops_;
};

}  // namespace

int main(int count, char** arguments) try {
  if (count != 6) throw std::invalid_argument("usage: tare_time_regions MODEL OUT CALIB SAMPLES THREADS");
  const int threads = std::stoi(arguments[5]);
  Timer timer(threads);
  tare::time_tasks(&timer);
  tare::quantize({.model = arguments[1],
                  .output = arguments[2],
                  .algo = "NVFP4",
                  .calib = arguments[3],
                  .calib_samples = std::stoi(arguments[4]),
                  .overwrite = true,
                  .common = {.threads = threads, .device = "cpu"}});
  timer.print();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
