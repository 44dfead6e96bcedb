// Compares a job's options with those of the unfinished run that it would resume.
#pragma once

#include "pipeline/resume/run_identity.h"
#include "plan/recipe.h"
#include "tare/tare.h"

namespace tare {

void require_same_job(const QuantizeOptions& options, const Recipe& recipe, const Path& source, Resume& resume);
void require_same_job(const ConvertOptions& options, const Path& source, Resume& resume);

// Whether this job resumes one of release 0.1, whose state does not say whether it transforms.
bool began_with_first_defaults(const QuantizeOptions& options, const Recipe& recipe, const Path& source,
                               Resume& resume);

}  // namespace tare
