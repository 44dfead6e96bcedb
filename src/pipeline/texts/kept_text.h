// A model's own text, from wherever it is to be had: an unfinished run's copy, the cache, or the model.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "pipeline/texts/own_text.h"

namespace tare {

// Every rank must call each function but text().
class KeptText {
 public:
  KeptText(const Checkpoint& source, std::vector<int64_t> lengths, uint64_t seed, const Resources& resources);

  const OwnText& text() const { return text_; }
  bool is_cached() const { return load_cached().has_value(); }
  // It may write for a long time, as the task of that name, and announces the warnings first.
  TokenWindows load_or_write(const ProgressSink& progress, const std::string& task,
                             std::vector<std::string>& warnings) const;

  // Another machine would write another text, so an unfinished run keeps its own copy.
  std::optional<TokenWindows> load_copy(const Path& copy) const;
  void store_copy(const Path& copy, const TokenWindows& windows) const;

 private:
  const std::string& key() const;
  Path cache_file() const;
  std::optional<TokenWindows> load_cached() const;
  std::optional<TokenWindows> load_on_all_ranks(const std::function<Path()>& file) const;

  const Checkpoint& source_;
  const Resources& resources_;
  std::vector<int64_t> lengths_;
  OwnText text_;
  mutable std::string key_;
};

}  // namespace tare
