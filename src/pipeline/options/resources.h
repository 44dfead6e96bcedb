// The threads, device, memory and compute type that a job may use.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/memory_budget.h"
#include "base/threads.h"
#include "devices/device_choice.h"
#include "model/inventory.h"
#include "pipeline/run/activation_store.h"
#include "tare/tare.h"

namespace tare {

// Applies the common options for as long as it lives.
struct Resources {
  // Only a job that runs or quantizes a model has a use for a GPU, and only the latter takes I16 products unasked.
  enum class Work : uint8_t { kOther, kInference, kQuantizing };
  explicit Resources(const CommonOptions& options, Work work = Work::kOther);

  // Call this before a job computes; see DeviceChoice::fit. It may change `compute`, and adds any warning to the list.
  // Each thread takes memory, so it also drops those that the budget does not cover, unless they were asked for.
  void fit(const std::function<int64_t()>& working_memory, const Inventory& inventory,
           std::vector<std::string>& warnings);

  // These give what the budget leaves for activations. They throw if it does not cover the working memory.
  int64_t store_memory(int64_t working_memory, const Inventory& inventory) const;
  StoreLimits store_limits(int64_t working_memory, const Inventory& inventory, const Path& spill_folder) const;
  // Sends the caller the warnings that it has not had yet. A job calls this just before its long work.
  void announce(const std::vector<std::string>& warnings) const;

  MemoryBudget budget;
  ThreadLimit threads;
  DeviceChoice device;
  DType compute;

 private:
  Work work_;
  bool may_drop_threads_;
  std::optional<ThreadLimit> fewer_threads_;
  std::string compute_option_;
  WarningSink on_warning_;
  mutable std::vector<std::string> announced_;
};

// Adds the program's own overhead to a job's working memory, in bytes.
int64_t fixed_memory(int64_t working_memory, const Inventory& inventory);

}  // namespace tare
