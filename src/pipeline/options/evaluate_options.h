// Checks the options of `eval`, before any model is downloaded or opened.
#pragma once

#include "eval/tasks/task.h"
#include "pipeline/options/text_options.h"
#include "tare/tare.h"

namespace tare {

// `task` is null for perplexity and KL.
void check_evaluate_options(const EvaluateOptions& options, const Task* task);
// The file of --answers must be writable, and be new or hold the answers of another run.
void check_answers_file(const Path& path);
TextOptions evaluation_text(const EvaluateOptions& options);

}  // namespace tare
