// The threads, memory and compute type that a job may use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/memory_budget.h"
#include "base/threads.h"
#include "model/inventory.h"
#include "tare/tare.h"

namespace tare {

// Applies the common options for as long as it lives.
struct Resources {
  explicit Resources(const CommonOptions& options);

  // Gives the bytes that the budget leaves for the activation store.
  int64_t store_memory(int64_t working_memory, const Inventory& inventory) const;
  // Sends the caller the warnings that it has not had yet. A job calls this just before its long work.
  void announce(const std::vector<std::string>& warnings) const;

  DType compute;
  MemoryBudget budget;
  ThreadLimit threads;

 private:
  WarningSink on_warning_;
  mutable std::vector<std::string> announced_;
};

// Adds the program's own overhead to a job's working memory, in bytes.
int64_t fixed_memory(int64_t working_memory, const Inventory& inventory);

}  // namespace tare
