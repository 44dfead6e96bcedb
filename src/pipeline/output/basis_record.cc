#include "pipeline/output/basis_record.h"

#include "base/ranks.h"
#include "io/file_kinds.h"
#include "io/fingerprint.h"
#include "layouts/basis_file.h"

namespace tare {

BasisRecord::BasisRecord(const Staging& staging, Resume& resume, bool has_transforms)
    : staging_(staging), folder_(staging.scratch() / "bases") {
  if (!has_transforms || !world().leads()) return;
  if (resume.layers() == 0) make_folders(folder_);
  is_kept_ = is_folder(folder_);
  if (!is_kept_) resume.warn("an earlier release began this run, so `tare convert` cannot rewrite adapters for it");
}

// A branch that is done again after an interruption replaces its own file.
void BasisRecord::add(const Bases& branch) const {
  if (!is_kept_ || branch.empty()) return;
  Fingerprint name;
  name.add(branch.begin()->first);
  const Path unfinished = staging_.scratch() / kBasisFile;
  write_bases(unfinished, branch);
  rename_path(unfinished, folder_ / name.hex());
  sync_folder(folder_);
}

void BasisRecord::stage() const {
  if (is_kept_) join_bases(list_folder(folder_), staging_.folder() / kBasisFile);
}

}  // namespace tare
