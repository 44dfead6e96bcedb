#include "pipeline/resume/activation_snapshot.h"

#include <algorithm>

#include "base/disk_space.h"
#include "base/error.h"
#include "io/fingerprint.h"
#include "pipeline/quantize/rounding_record.h"

namespace tare {
namespace {

constexpr int64_t kSnapshotVersion = 1;
constexpr int64_t kLongestHeader = 64 * kKiB;
constexpr double kSavedBytesPerSecond = 10e6;  // This is a fiftieth of what an ordinary SSD writes.
constexpr double kLeastSeconds = 1;
constexpr int64_t kChecksumBytes = 32;

std::string checksum(const std::string& header, ActivationStore& store, size_t batches) {
  Fingerprint sum;
  sum.add(header);
  store.visit_bytes(batches, [&](int64_t /*offset*/, std::span<const std::byte> bytes) { sum.add(bytes); });
  return sum.hex();
}

}  // namespace

ActivationSnapshot::ActivationSnapshot(Path file, ActivationStore& store, int64_t kept_free)
    : file_(std::move(file)), store_(store), kept_free_(kept_free) {
  make_folders(file_.parent_path());
  lock_ = File::open_or_create(sibling(".lock"));
  if (!lock_->try_lock()) lock_.reset();
}

ActivationSnapshot::~ActivationSnapshot() {
  if (!lock_) return;
  for (const char* extension : {".part", ".lock"}) try_remove(sibling(extension));
}

ActivationSnapshot::Place ActivationSnapshot::load() {
  if (!lock_ || !is_file(file_)) return {};
  const File file = File::open(file_);
  std::string line = read_start(file_, kLongestHeader);
  line.resize(line.find('\n') + 1);
  Place place;
  try {
    const Field header(parse_json(line, JsonSyntax::kStrict, file_), file_);
    if (header["waypoint_version"].integer() != kSnapshotVersion) return {};
    place = {header["layers"].count(), static_cast<size_t>(header["batches"].count()), number_rows(header["figures"])};
  } catch (const Error&) {
    return {};
  }
  if (place.batches > store_.batches().size()) return {};
  const int64_t end = std::ssize(line) + store_.bytes_of(place.batches);
  std::string stored(kChecksumBytes, '\0');
  if (file.size() != end + kChecksumBytes) return {};
  file.read(end, std::as_writable_bytes(std::span(stored)));
  store_.load(place.batches, file, std::ssize(line));
  return stored == checksum(line, store_, place.batches) ? place : Place();
}

void ActivationSnapshot::save_if_due(const Place& place) {
  const int64_t bytes = store_.bytes_of(place.batches);
  const std::chrono::duration<double> unsaved = std::chrono::steady_clock::now() - saved_at_;
  if (!lock_ || unsaved.count() < std::max(kLeastSeconds, static_cast<double>(bytes) / kSavedBytesPerSecond)) return;
  const Json header = JsonObject{{"waypoint_version", kSnapshotVersion},
                                 {"layers", place.layers},
                                 {"batches", place.batches},
                                 {"figures", place.figures}};
  const std::string line = dump_json(header) + "\n";
  const File file = File::create(sibling(".part"));
  require_disk_space(file_.parent_path(), bytes + kept_free_, "saving the activations", "free some space");
  file.write(0, line);
  store_.save(place.batches, file, std::ssize(line));
  file.write(std::ssize(line) + bytes, checksum(line, store_, place.batches));
  file.sync();
  file.evict(0, file.size());
  rename_path(file.path(), file_);
  saved_at_ = std::chrono::steady_clock::now();
}

void ActivationSnapshot::remove() noexcept {
  if (lock_) try_remove(file_);
}

}  // namespace tare
