// What a run must share with an unfinished one to resume it. A later release has to give the same fingerprints.
#pragma once

#include <string>

#include "pipeline/resume/resume.h"
#include "text/windows.h"

namespace tare {

inline constexpr const char* kCalibrationInput = "calibration text";

// Names what decides how products are rounded: their type, and the processor or the GPU.
std::string machine_name(DType compute);

// `options` is the text that jobs/options/resume_identity.h makes of them.
void require_same_source_and_options(const std::string& options, const Path& source, Resume& resume);

// These two also compare the machines. Ranks must be alike, since each repeats choices that all must agree on. Between
// runs a difference is only a warning, so that a job can move to another machine.
void require_same_trials(const Windows& text, DType compute, Resume& resume);
// `text` is null if no model is run.
void require_same_calibration(const Windows* text, DType compute, Resume& resume);

// Every rank must see the same model in its `folder`.
void require_alike_models(const std::string& what, const Path& folder);
std::string fingerprint_of(const Windows& text);

}  // namespace tare
