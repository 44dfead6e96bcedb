// Compresses each run of a sequence's tokens into one vector, as DeepSeek-V4's attention does with its keys.
#pragma once

#include "base/matrix.h"

namespace tare {

// Each column of a row of `out` becomes the mean of a run's values, weighted by the softmax of their scores plus
// `shifts`. That lies on the host without gaps, and has a row for each token of a run. `values` and `scores` have a row
// per token and hold whole runs, of which the last out.rows are pooled. If they are twice as wide as `out`, runs
// overlap: the mean takes the second half of the run's own columns, and the first half of any run before it.
void pool_runs(ConstMatrix values, ConstMatrix scores, ConstMatrix shifts, Matrix out);

}  // namespace tare
