// Saves an evaluation's completions as they come, so that the same command can resume after an interruption.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "eval/generator.h"

namespace tare {

// Gives the folder in the user's cache that holds the state of interrupted evaluations.
Path unfinished_evaluations();
std::string unresumable_warning(const Error& error);

// The file is JSON lines: {"journal_version": 1}, then one line per completion. If it cannot be written, the
// evaluation runs without it and gets a warning.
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
