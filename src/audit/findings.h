// Collects what `verify` finds: errors, warnings, notes, and what it could not check.
#pragma once

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/dtype.h"
#include "base/error.h"

namespace tare {

struct Finding {
  bool is_error = true;  // False for a warning.
  std::string file;
  std::string tensor;         // It may also name a module, or be empty.
  std::string message;        // It names any other file that is involved.
  bool is_suspicion = false;  // It rests on statistics, which a sound model can fail.
};

struct Unchecked {
  std::string what;
  std::string why;
};

class Findings {
 public:
  void error(const std::string& file, const std::string& tensor, const std::string& message) {
    add({true, file, tensor, message});
  }
  void error(const TensorInfo& tensor, const std::string& message) { error(tensor.file, tensor.name, message); }
  void warning(const std::string& file, const std::string& tensor, const std::string& message) {
    add({false, file, tensor, message});
  }
  void warning(const TensorInfo& tensor, const std::string& message) { warning(tensor.file, tensor.name, message); }
  // Drops a finding that repeats an earlier one.
  void add(Finding finding);
  void suspect(const TensorInfo& tensor, const std::string& message, bool is_error = false) {
    add({is_error, tensor.file, tensor.name, message, true});
  }
  // Removes the suspicions, and returns how many there were.
  int64_t drop_suspicions();
  void skip(std::string what, std::string why) { unchecked_.push_back({std::move(what), std::move(why)}); }
  // Records a fact that is worth knowing, but is no fault.
  void note(std::string text) { notes_.push_back(std::move(text)); }

  Complain complain() {
    return [this](const Problem& problem) { error(problem.file, problem.place, problem.cause); };
  }
  // Runs a check, and records an Error about the input as a finding. Returns whether there was none.
  bool attempt(const std::function<void()>& check);

  const std::vector<Finding>& all() const { return findings_; }
  const std::vector<Unchecked>& unchecked() const { return unchecked_; }
  const std::vector<std::string>& notes() const { return notes_; }
  int64_t error_count() const;

 private:
  std::vector<Finding> findings_;
  std::set<std::tuple<std::string, std::string, std::string>> seen_;
  std::vector<Unchecked> unchecked_;
  std::vector<std::string> notes_;
};

std::string file_name(const std::string& path);
// Returns "NAME in FILE".
std::string located(const TensorInfo& tensor);

}  // namespace tare
