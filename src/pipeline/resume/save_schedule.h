// Spaces out the saves of activations, so that they take at most a fiftieth of a job's time.
#pragma once

#include <chrono>
#include <cstdint>

namespace tare {

class SaveSchedule {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr int64_t kFewBytes = 10'000'000;

  explicit SaveSchedule(Clock::time_point start = Clock::now()) : last_end_(start) {}

  // Saving a few megabytes costs no time that anyone would notice, so that is always due.
  bool is_due(int64_t bytes, Clock::time_point now = Clock::now()) const {
    constexpr double kWorkPerSave = 50;
    const double seconds = std::chrono::duration<double>(now - last_end_).count();
    return bytes <= kFewBytes || seconds >= kWorkPerSave * seconds_per_byte_ * static_cast<double>(bytes);
  }

  // The save has held up the job for so many seconds.
  void record(int64_t bytes, double seconds, Clock::time_point end = Clock::now()) {
    if (bytes > 0) seconds_per_byte_ = seconds / static_cast<double>(bytes);
    last_end_ = end;
  }

 private:
  Clock::time_point last_end_;
  double seconds_per_byte_ = 1 / 500e6;  // An ordinary SSD's speed stands in until a save has been timed.
};

}  // namespace tare
