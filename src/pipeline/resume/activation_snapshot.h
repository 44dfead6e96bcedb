// Lets a pass that writes no output, such as an evaluation, resume from the last layer that it saved.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "pipeline/run/activation_store.h"

namespace tare {

// A snapshot only saves time. If its file is missing, damaged or locked by another process, the pass starts from the
// first layer. docs/long-runs.md gives the file's layout.
class ActivationSnapshot {
 public:
  struct Place {
    int64_t layers = 0;                        // This many layers are done.
    size_t batches = 0;                        // This many of the store's batches are in use.
    std::vector<std::vector<double>> figures;  // The pass keeps its results so far here.
  };

  // The file's name must identify all that the activations depend on. Saving leaves `kept_free` bytes free on its disk.
  ActivationSnapshot(Path file, ActivationStore& store, int64_t kept_free = 0);
  ActivationSnapshot(const ActivationSnapshot&) = delete;
  ActivationSnapshot& operator=(const ActivationSnapshot&) = delete;
  ~ActivationSnapshot();  // It removes the lock and any partial file, and keeps the snapshot.

  // Fills the store from the file, and returns where to resume. Without a usable file that is layer 0.
  Place load();
  // Saves a snapshot, unless the last one is so recent that saving would slow the pass by more than about 2%.
  void save_if_due(const Place& place);
  void remove() noexcept;

 private:
  Path sibling(const char* extension) const { return Path(file_) += extension; }

  Path file_;
  ActivationStore& store_;
  int64_t kept_free_;
  std::optional<File> lock_;
  std::chrono::steady_clock::time_point saved_at_ = std::chrono::steady_clock::now();
};

}  // namespace tare
