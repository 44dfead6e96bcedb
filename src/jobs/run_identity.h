// What a run must share with an unfinished one to go on from it. A later release has to give the same fingerprints.
#pragma once

#include <string>
#include <vector>

#include "pipeline/resume.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

void require_same_job(const QuantizeOptions& options, const Path& source, Resume& resume);
void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume);
void require_same_text(const Windows& text, Resume& resume);
// For a calibration. Ranks must be alike, since each repeats choices that all must agree on. Between runs a difference
// is only a warning, so that a job can move to another machine.
void check_machines(DType compute, Resume& resume, std::vector<std::string>& warnings);

}  // namespace tare
