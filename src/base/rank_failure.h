// Elects the one MPI rank that reports a failure. Any number of ranks may have failed while the others wait in a
// collective call, so they cannot use a collective call to agree.
#pragma once

namespace tare {

// Returns true on one of the ranks that call it, which must then call abort_ranks(). The others wait here to be ended
// by that. Before the ranks have joined, it is true on rank 0.
bool claim_failure_report();

}  // namespace tare
