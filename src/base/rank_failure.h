// Which of a job's ranks reports a failure. One, some or all of them may have failed, and the others may be waiting
// in an exchange, so they cannot simply agree.
#pragma once

namespace tare {

// True for one of the ranks that call it, which must then call abort_ranks(); the others wait here to be ended by
// that. Before the ranks have joined, it is true for the launcher's first.
bool claim_failure_report();

}  // namespace tare
