// Keeps each branch's bases with the resume state, and joins them into the output's file at the end.
#pragma once

#include "pipeline/resume/resume.h"
#include "transforms/basis.h"

namespace tare {

// Only the first rank writes.
class BasisRecord {
 public:
  BasisRecord(const Staging& staging, Resume& resume, bool has_transforms);

  void add(const Bases& branch) const;
  void stage() const;

 private:
  const Staging& staging_;
  Path folder_;
  bool is_kept_ = false;
};

}  // namespace tare
