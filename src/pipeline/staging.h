#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/file.h"

namespace tare {

// Where an output is built. It is a hidden folder inside the output, which may be a mount point or have a parent
// that cannot be written. Its files move up on commit, config.json last, so the output is whole or does not load.
// Without a commit, all that this run made is removed unless it has saved a state to resume from, and a commit that
// fails puts the old files back. Of several ranks, the first does all this.
class Staging {
 public:
  // Refuses an output that is in use, that holds something other than a checkpoint, or that is finished and not to
  // be overwritten.
  Staging(Path output, bool overwrite);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  Path folder() const { return work_ / "files"; }
  // For what is no part of the output.
  Path scratch() const { return work_ / "scratch"; }
  Path state_file() const { return scratch() / "resume.json"; }
  const Path& output() const { return output_; }
  // Empties both folders.
  void clear() const;
  // An Error if the output would replace `input`.
  static void protect(const Path& input, const Path& output);
  void require_space(int64_t bytes) const;
  // Every rank calls it, and the first does the work.
  void commit();

 private:
  void begin(bool overwrite);
  void undo_moves() const;
  void require_replaceable(bool overwrite) const;
  void clean_up() noexcept;

  Path output_;
  Path work_;
  std::vector<Path> created_;   // The output and its parents, if this run made them, innermost first.
  std::optional<File> lock_;    // The first rank's keeps other runs out, and the others' do if they outlive it.
  std::vector<Path> replaced_;  // What the output held at the start. What others put there later stays.
  bool unfinished_ = false;     // The output holds a part of a checkpoint.
  bool committed_ = false;
};

}  // namespace tare
