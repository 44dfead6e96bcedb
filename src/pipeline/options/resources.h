#pragma once

#include <cstdint>
#include <string>
#include <unordered_set>
#include <vector>

#include "base/dtype.h"
#include "base/memory_budget.h"
#include "base/threads.h"
#include "model/inventory.h"
#include "tare/tare.h"

namespace tare {

// The common options, in force while it lives.
struct Resources {
  explicit Resources(const CommonOptions& options);

  // What the activation store may keep in memory, beside the fixed memory.
  int64_t store_memory(int64_t working_memory, const Inventory& inventory) const;
  // Gives the caller those of the warnings that it has not had yet. A job does this just before its long work.
  void announce(const std::vector<std::string>& warnings) const;

  DType compute;
  MemoryBudget budget;
  ThreadLimit threads;

 private:
  WarningSink on_warning_;
  mutable std::unordered_set<std::string> announced_;
};

// A job's working memory and the program's own.
int64_t fixed_memory(int64_t working_memory, const Inventory& inventory);

}  // namespace tare
