#pragma once

#include <string>
#include <utility>
#include <vector>

#include "audit/findings.h"
#include "audit/provenance.h"
#include "base/progress.h"
#include "layouts/checkpoint.h"

namespace tare {

// Notes each of the source's tensors that is lost or changed, except by a step that keeps the function. Returns each
// quantized linear's relative error. The source is opened as floats, with its experts in the checkpoint's form.
std::vector<std::pair<std::string, double>> compare_tensors(const Checkpoint& checkpoint, const Checkpoint& source,
                                                            Provenance& provenance, Findings& findings,
                                                            const ProgressSink& progress_sink);

}  // namespace tare
