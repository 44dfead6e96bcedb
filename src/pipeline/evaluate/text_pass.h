// Measures perplexity and KL by running each model over the text, one layer at a time.
#pragma once

#include <string>
#include <vector>

#include "eval/metrics.h"
#include "pipeline/evaluate/runnable_model.h"
#include "pipeline/options/resources.h"
#include "text/windows.h"

namespace tare {

// Activations that do not fit in memory are spilled to this folder.
Path spill_folder();

// Ranks share the windows. An interrupted pass resumes from its last snapshot.
Metrics measure_text(const ModelPair& models, const Windows& windows, Resources& resources,
                     const ProgressSink& progress, std::vector<std::string>& warnings);

}  // namespace tare
