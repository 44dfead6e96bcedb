#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"
#include "pipeline/resume/source_watch.h"

namespace tare {

// Where an output is built. It is a hidden folder inside the output, which may be a mount point or have a parent
// that cannot be written. Its files move up on commit, config.json last, so the output is whole or does not load.
// They replace only files that tare wrote. Without a commit, all that this run made is removed unless it has saved a
// state to resume from, and a commit that fails puts the old files back. Of several ranks, the first does all this.
class Staging {
 public:
  // Refuses an output that is in use, that holds a model which tare did not write, that is some other folder of the
  // user's, or that is finished and not to be overwritten.
  Staging(Path output, bool overwrite);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  Path folder() const { return work_ / "files"; }
  // For what is no part of the output.
  Path scratch() const { return work_ / "scratch"; }
  Path state_file() const { return scratch() / "resume.json"; }
  const Path& output() const { return output_; }
  // Whether the folder is there only to hold the output, so that the user did not mean it as the place of an input.
  bool has_made(const Path& folder) const;
  // Empties both folders.
  void clear() const;
  // An Error if the output would replace `input`.
  static void protect(const Path& input, const Path& output);
  void require_space(int64_t bytes) const;
  // Drops each staged document, such as a README, whose place the user's own has taken, and returns their names. Any
  // other file of the user's that is in the way is an Error.
  std::vector<std::string> give_way() const;
  // Every rank calls it, and the first does the work. `checksums` are of those files whose writer knows them.
  void commit(const std::map<std::string, uint32_t>& checksums = {});
  bool is_committing() const { return committing_; }

 private:
  void begin(bool overwrite);
  void undo_moves() const;
  void survey(bool overwrite);
  bool is_own(const std::string& name) const;
  void move_into_place(const std::vector<std::string>& old, const std::vector<std::string>& staged);
  void clean_up() noexcept;

  Path output_;
  Path work_;
  std::vector<Path> created_;  // The output and its parents, if this run made them, innermost first.
  std::optional<File> lock_;   // The first rank's keeps other runs out, and the others' do if they outlive it.
  std::map<std::string, FileStamp> own_;  // The files of tare's that the output held at the start.
  bool was_begun_ = false;                // An earlier run has left its work folder.
  bool unfinished_ = false;               // The output holds a part of a checkpoint.
  bool committing_ = false;
  bool committed_ = false;
};

}  // namespace tare
