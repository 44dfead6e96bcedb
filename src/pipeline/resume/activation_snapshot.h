#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "pipeline/run/activation_store.h"

namespace tare {

// How far one process has taken its activations through a model, for a pass that writes nothing else. It only saves
// time: a file that is missing, damaged or in another process's hands means a start from the first layer.
// docs/long-runs.md gives the file's layout.
class ActivationSnapshot {
 public:
  struct Place {
    int64_t layers = 0;                        // That are done.
    size_t batches = 0;                        // The store's first so many are in use.
    std::vector<std::vector<double>> figures;  // What else the pass has found by then.
  };

  // The file's name must stand for all that the activations depend on. It leaves `kept_free` bytes of its disk.
  ActivationSnapshot(Path file, ActivationStore& store, int64_t kept_free = 0);
  ActivationSnapshot(const ActivationSnapshot&) = delete;
  ActivationSnapshot& operator=(const ActivationSnapshot&) = delete;
  ~ActivationSnapshot();  // Leaves only the file, if there is one.

  // Fills the store, if there is a place to go on from.
  Place load();
  // Saves it, unless so little time has passed since the last one that saving would slow the pass by over 2% or so.
  void pass(const Place& place);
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
