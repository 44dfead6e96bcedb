// Draws samples evenly from data of any size, in one pass and in bounded memory.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <vector>

#include "text/data/data_file.h"
#include "text/data/sample.h"

namespace tare {

// Each sample gets a random key by its place among the others, and those with the least keys are kept. The draw is
// therefore the same for every form of the same data.
class SampleDraw {
 public:
  struct Drawn {
    Sample sample;
    int64_t position;
  };

  // It keeps enough for so many windows of so many tokens.
  SampleDraw(int64_t windows, int64_t length, uint64_t seed, const DataChoice& choice);

  void add_records(RecordReader& records);
  void add_text(DataFile& file);

  bool has_all() const { return std::ssize(kept_) == offered_; }
  const SkippedRecords& skipped() const { return skipped_; }
  // The samples come in the order of the draw. If all were kept, the passages of each text are joined again.
  std::vector<Drawn> take();

 private:
  void keep(uint64_t key, Sample sample);

  const DataChoice& choice_;
  size_t most_samples_;
  size_t passage_bytes_;
  size_t most_bytes_;
  std::mt19937_64 random_;
  std::multimap<uint64_t, Drawn> kept_;
  uint64_t ceiling_ = UINT64_MAX;  // A sample with this key has been dropped.
  size_t bytes_ = 0;
  int64_t offered_ = 0;
  SkippedRecords skipped_;
};

}  // namespace tare
