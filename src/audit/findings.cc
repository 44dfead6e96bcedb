#include "audit/findings.h"

#include <algorithm>

#include "base/file.h"

namespace tare {

void Findings::add(Finding finding) {
  if (seen_.emplace(finding.file, finding.tensor, finding.message).second) findings_.push_back(std::move(finding));
}

bool Findings::attempt(const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const Error& failure) {
    if (failure.problem().fault != Fault::kInput) throw;
    complain()(failure.problem());
    return false;
  }
}

int64_t Findings::drop_suspicions() {
  return static_cast<int64_t>(std::erase_if(findings_, [](const Finding& finding) { return finding.is_suspicion; }));
}

int64_t Findings::error_count() const { return std::ranges::count_if(findings_, &Finding::is_error); }

std::string file_name(const std::string& path) { return Path(path).filename(); }

std::string located(const TensorInfo& tensor) { return tensor.name + " in " + file_name(tensor.file); }

}  // namespace tare
