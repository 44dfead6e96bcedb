#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "eval/generator.h"

namespace tare {

// The folder in the user's cache.
Path unfinished_evaluations();
std::string unresumable_warning(const Error& error);

// The completions of an evaluation so far, in the user's cache, so that the same command goes on from them. It is JSON
// lines: {"journal_version": 1}, and then one for each. An evaluation that cannot keep one runs without it.
class Journal {
 public:
  Journal(const std::string& fingerprint, size_t prompts, std::vector<std::string>& warnings);

  const std::map<size_t, Completion>& earlier() const { return earlier_; }
  void add(size_t prompt, const Completion& completion);
  void remove();

 private:
  void read(const File& file, size_t prompts);
  void append(const std::string& line);
  void give_up(const Error& error);

  std::vector<std::string>& warnings_;
  std::optional<File> file_;
  int64_t size_ = 0;
  std::map<size_t, Completion> earlier_;
};

}  // namespace tare
