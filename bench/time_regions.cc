// tare_time_regions MODEL OUT CALIB SAMPLES THREADS runs the default NVFP4 job on one core, cut into tasks as for that
// many threads, and times every task. It prints the seconds outside the parallel loops, in all, and on those threads.
// Standard error gets the same for each loop in the source, with the serial time that comes just before it.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>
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
constexpr double kOfferSeconds = 1e-6;  // Creating an OpenMP task and running it take about this long.

// Some serial work, and then a parallel loop.
struct Region {
  double serial = 0;
  std::vector<double> tasks;

  double in_tasks() const { return std::reduce(tasks.begin(), tasks.end()); }

  // In OpenMP's guided schedule, whichever thread is free takes a share of the tasks that are left.
  double seconds_on(int64_t threads) const {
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
    return serial + end + kBarrierSeconds;
  }
};

using Job = std::vector<Region>;

// Plays out parallel_jobs(). A job starts when a thread is free, and offers each of its loops to as many threads as
// have no job. Such a thread takes up the oldest offer, and stays until that loop has no task left.
class Wave {
 public:
  Wave(const std::vector<Job>& jobs, int64_t threads)
      : jobs_(jobs), threads_(threads), places_(jobs.size()), unfinished_(std::ssize(jobs)) {}

  double seconds() {
    for (int64_t thread = 0; thread < threads_; ++thread) free_thread();
    while (!events_.empty()) {
      const auto [now, job, event] = events_.top();
      events_.pop();
      now_ = now;
      event == Event::kLoopStarts ? start_loop(job) : end_task(job, event);
      for (; idle_ > 0 && !offers_.empty(); offers_.pop_front()) {
        if (take_task(offers_.front(), Event::kHelperIsDone)) --idle_;
      }
    }
    return now_ + kBarrierSeconds;
  }

 private:
  enum class Event : uint8_t { kLoopStarts, kOwnerIsDone, kHelperIsDone };
  struct Place {
    size_t region = 0;
    size_t next_task = 0;
    int running = 0;
    int64_t helpers = 0;
  };

  void free_thread() {
    if (started_ == jobs_.size()) {
      ++idle_;
    } else {
      events_.emplace(now_ + jobs_[started_][0].serial, started_, Event::kLoopStarts);
      ++started_;
    }
  }

  bool take_task(size_t job, Event then) {
    Place& place = places_[job];
    const std::vector<double>& tasks = jobs_[job][place.region].tasks;
    if (place.next_task == tasks.size()) return false;
    ++place.running;
    events_.emplace(now_ + tasks[place.next_task++], job, then);
    return true;
  }

  // Only a job's last region has no tasks.
  void start_loop(size_t job) {
    Place& place = places_[job];
    if (take_task(job, Event::kOwnerIsDone)) {
      const int64_t others = std::ssize(jobs_[job][place.region].tasks) - 1;
      place.helpers = std::clamp<int64_t>(threads_ - unfinished_, 0, others);
      offers_.insert(offers_.end(), place.helpers, job);
    } else {
      --unfinished_;
      free_thread();
    }
  }

  void end_task(size_t job, Event event) {
    Place& place = places_[job];
    --place.running;
    if (take_task(job, event)) return;
    if (event == Event::kHelperIsDone) ++idle_;
    if (place.running > 0) return;
    std::erase(offers_, job);
    const double meeting =
        place.helpers > 0 ? kBarrierSeconds + (kOfferSeconds * static_cast<double>(place.helpers)) : 0;
    place = {place.region + 1};
    events_.emplace(now_ + meeting + jobs_[job][place.region].serial, job, Event::kLoopStarts);
  }

  const std::vector<Job>& jobs_;
  int64_t threads_;
  std::vector<Place> places_;
  int64_t unfinished_;
  size_t started_ = 0;
  int64_t idle_ = 0;
  double now_ = 0;
  std::deque<size_t> offers_;
  std::priority_queue<std::tuple<double, size_t, Event>, std::vector<std::tuple<double, size_t, Event>>, std::greater<>>
      events_;
};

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
          {region.serial, region.serial + region.in_tasks(), region.seconds_on(threads_)});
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
    add(fmt::format("waves of {}", count), {serial, serial + in_jobs, serial + Wave(jobs, threads_).seconds()});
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
