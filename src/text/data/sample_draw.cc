#include "text/data/sample_draw.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"

namespace tare {
namespace {

// After so many records, only those that are drawn get parsed, which would otherwise take most of the time.
constexpr int64_t kCheckedRecords = 20'000;
// Hardly any text has more bytes to a token, so a passage fills a window.
constexpr int64_t kBytesPerToken = 16;
constexpr int64_t kMostWindows = int64_t{1} << 24;

}  // namespace

// It keeps spares, since a sample may prove too short, or be rejected by the chat template.
SampleDraw::SampleDraw(int64_t windows, int64_t length, uint64_t seed, const DataChoice& choice)
    : choice_(choice),
      most_samples_((2 * std::min(windows, kMostWindows)) + 16),
      passage_bytes_(kBytesPerToken * std::clamp(length, int64_t{16}, kMostWindows)),
      most_bytes_(std::max<size_t>(2 * most_samples_ * passage_bytes_, kLargestRecord)),
      random_(seed) {}

void SampleDraw::keep(uint64_t key, Sample sample) {
  const int64_t position = offered_++;
  if (key >= ceiling_) return;
  bytes_ += sample.record.source.size();
  kept_.emplace(key, Drawn{std::move(sample), position});
  while (kept_.size() > most_samples_ || (bytes_ > most_bytes_ && kept_.size() > 1)) {
    const auto last = kept_.extract(std::prev(kept_.end()));
    ceiling_ = last.key();
    bytes_ -= last.mapped().sample.record.source.size();
  }
}

void SampleDraw::add_records(RecordReader& records) {
  while (records.next()) {
    // Among the checked records an empty one takes no key, so the draw is that of the data without it.
    const bool is_checked = offered_ < kCheckedRecords;
    const uint64_t key = is_checked ? 0 : random_();
    if (key >= ceiling_) {
      ++offered_;
    } else if (Sample sample = sample_of(records.take(), choice_); !skipped_.count(sample, choice_)) {
      keep(is_checked ? random_() : key, std::move(sample));
    }
  }
}

void SampleDraw::add_text(DataFile& file) {
  for (bool continues = false;; continues = true) {
    const std::string_view passage = file.next_passage(passage_bytes_);
    if (passage.empty()) return;
    keep(random_(), {Sample::Kind::kPassage, {std::string(passage)}, continues});
  }
}

std::vector<SampleDraw::Drawn> SampleDraw::take() {
  if (has_all()) {
    std::vector<Drawn*> in_order(kept_.size());
    for (auto& [key, drawn] : kept_) in_order[drawn.position] = &drawn;
    Sample* whole = nullptr;
    for (Drawn* drawn : in_order) {
      if (whole == nullptr || !drawn->sample.continues) {
        whole = &drawn->sample;
      } else {
        whole->record.source += std::exchange(drawn->sample.record.source, {});
      }
    }
  }
  std::vector<Drawn> all;
  for (auto& [key, drawn] : std::exchange(kept_, {})) {
    if (!drawn.sample.record.source.empty()) all.push_back(std::move(drawn));
  }
  return all;
}

}  // namespace tare
