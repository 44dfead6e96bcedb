#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"

namespace tare {

// The MPI processes that share one job. By default there is one. A function that exchanges data is collective: every
// rank must call it, in the same order, from its main thread.
class Ranks {
 public:
  int64_t index() const { return index_; }
  int64_t count() const { return count_; }
  int64_t on_this_machine() const { return on_this_machine_; }
  int64_t index_on_this_machine() const { return index_on_this_machine_; }
  bool leads() const { return index_ == 0; }

  // Returns this rank's contiguous share of `total` items.
  Range share(int64_t total) const;
  template <class List>
  List share_of(const List& all) const {
    const Range own = share(std::ssize(all));
    return {all.begin() + own.first, all.begin() + own.end()};
  }
  // Marks the tasks that are this rank's, so that all ranks get about the same total cost.
  std::vector<bool> deal(std::span<const int64_t> costs) const;

  // Returns every rank's bytes, in rank order.
  std::vector<std::string> gather(const std::string& own) const;
  // Visits the same, holding only one rank's bytes at a time.
  void visit_each(const std::string& own, const std::function<void(std::string)>& visit) const;
  // Throws unless all ranks have the same value. `what` is a noun for the message, such as "source".
  void require_alike(const std::string& what, const std::string& own) const;
  std::vector<double> concatenate(const std::vector<double>& own) const;
  void wait() const { gather(""); }
  int64_t sum(int64_t own) const;
  // The sum is reduced in place, on `receiver` or on every rank.
  static constexpr int64_t kEveryRank = -1;
  void sum(std::span<float> values, int64_t receiver) const;

 private:
  friend void join_ranks();

  int64_t index_ = 0;
  int64_t count_ = 1;
  int64_t on_this_machine_ = 1;
  int64_t index_on_this_machine_ = 0;
};

const Ranks& world();

// Makes world() the processes that mpirun or srun started, if there are several. Only then is Open MPI loaded.
void join_ranks();
void leave_ranks();
// Returns true on the one rank that is to report a failure, which must then call abort_ranks(). The others wait here to
// be ended by that. Before the ranks have joined, it is true on rank 0. It is not collective, since any number of ranks
// may have failed while the others wait in a collective call.
bool claim_failure_report();
// Ends every other rank too, which would otherwise wait for this one.
void abort_ranks(int exit_code);

}  // namespace tare
