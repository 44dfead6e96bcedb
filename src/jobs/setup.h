// What every command does with its options before the work starts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/memory_budget.h"
#include "base/threads.h"
#include "model/model.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

// The common options, in force while it lives.
struct Resources {
  explicit Resources(const CommonOptions& options);

  // What the activation store may keep in memory, beside the fixed memory.
  int64_t store_memory(int64_t working_memory, const Inventory& inventory) const;

  DType compute;
  MemoryBudget budget;
  ThreadLimit threads;
};

// A job's working memory and the program's own.
int64_t fixed_memory(int64_t working_memory, const Inventory& inventory);

// Zero is the default, and always passes.
void require_within(std::string_view option, int64_t value, int64_t least, int64_t most);
[[noreturn]] void refuse_choice(std::string_view option, std::string_view value, const std::string& choices);

// By --target's names. Null where the option is not given.
const Engine* find_target(const std::string& name);

// A command's options for its text, with their names for messages.
struct TextOptions {
  std::string file;
  BuiltinText builtin;
  int64_t samples;
  int64_t default_samples;
  std::string_view samples_option;
  int64_t length;
  std::string_view length_option;

  int64_t window_count() const { return samples > 0 ? samples : default_samples; }
  int64_t window_length(const Model& model) const;

  // The checks that need no model, so that they come before any download.
  void check() const;
  // Learned positions end with their table.
  void require_positions(const Model& model) const;
};

Windows read_windows(const TextOptions& options, const Model& model, const Path& folder,
                     std::vector<std::string>& warnings);

// "32 windows of 512 tokens from built-in text (16384 tokens)"
std::string describe(const Windows& windows);
int64_t longest_window(const Windows& windows);

}  // namespace tare
