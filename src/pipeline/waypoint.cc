#include "pipeline/waypoint.h"

#include <algorithm>

#include "base/disk_space.h"
#include "base/error.h"
#include "pipeline/rounding_record.h"

namespace tare {
namespace {

constexpr int64_t kWaypointVersion = 1;
constexpr int64_t kLongestHeader = 64 * kKiB;
constexpr double kSavedBytesPerSecond = 10e6;  // Of the pass: a fiftieth of what an ordinary SSD writes.
constexpr double kLeastSeconds = 1;

}  // namespace

Waypoint::Waypoint(Path file, ActivationStore& store) : file_(std::move(file)), store_(store) {
  make_folders(file_.parent_path());
  lock_ = File::open_or_create(sibling(".lock"));
  if (!lock_->try_lock()) lock_.reset();
}

Waypoint::~Waypoint() {
  if (!lock_) return;
  for (const char* extension : {".part", ".lock"}) try_remove(sibling(extension));
}

Waypoint::Place Waypoint::load() {
  if (!lock_ || !is_file(file_)) return {};
  const File file = File::open(file_);
  std::string line = read_start(file_, kLongestHeader);
  line.resize(line.find('\n') + 1);
  Place place;
  try {
    const Field header(parse_json(line, JsonSyntax::kStrict, file_), file_);
    if (header["waypoint_version"].integer() != kWaypointVersion) return {};
    place = {header["layers"].count(), static_cast<size_t>(header["batches"].count()), number_rows(header["figures"])};
  } catch (const Error&) {
    return {};
  }
  if (place.batches > store_.batches().size() || file.size() != std::ssize(line) + store_.bytes_of(place.batches))
    return {};
  store_.load(place.batches, file, std::ssize(line));
  return place;
}

void Waypoint::pass(const Place& place) {
  const int64_t bytes = store_.bytes_of(place.batches);
  const std::chrono::duration<double> unsaved = std::chrono::steady_clock::now() - saved_at_;
  if (!lock_ || unsaved.count() < std::max(kLeastSeconds, static_cast<double>(bytes) / kSavedBytesPerSecond)) return;
  const Json header = Json::Object{{"waypoint_version", kWaypointVersion},
                                   {"layers", place.layers},
                                   {"batches", place.batches},
                                   {"figures", place.figures}};
  const std::string line = header.dump() + "\n";
  const File file = File::create(sibling(".part"));
  require_disk_space(file_.parent_path(), bytes, "saving the activations", "free some space");
  file.write(0, line);
  store_.save(place.batches, file, std::ssize(line));
  file.sync();
  file.evict(0, file.size());
  rename_path(file.path(), file_);
  saved_at_ = std::chrono::steady_clock::now();
}

void Waypoint::remove() {
  if (lock_) remove_path(file_);
}

}  // namespace tare
