// What a run must share with an unfinished one to go on from it. A later release has to give the same fingerprints.
#pragma once

#include <string>

#include "pipeline/resume/resume.h"
#include "plan/recipe.h"
#include "tare/tare.h"
#include "text/windows.h"

namespace tare {

void require_same_job(const QuantizeOptions& options, const Recipe& recipe, const Path& source, Resume& resume);
// Whether this job goes on from one of release 0.1, whose state does not say whether it transforms.
bool began_with_first_defaults(const QuantizeOptions& options, const Recipe& recipe, const Path& source,
                               Resume& resume);
void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume);
// Both also check the machines. Ranks must be alike, since each repeats choices that all must agree on. Between runs a
// difference is only a warning, so that a job can move to another machine.
void require_same_trials(const Windows& text, DType compute, Resume& resume);
// `text` is null if no model is run.
void require_same_calibration(const Windows* text, DType compute, Resume& resume);

// Among ranks.
void require_alike_models(const std::string& what, const Path& folder);
std::string fingerprint_of(const Windows& text);

}  // namespace tare
