#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/matrix.h"

namespace tare {

// The processes that share one job. By default there is one. Those functions that exchange anything must be called by
// every rank in the same order, and from the main thread.
class Ranks {
 public:
  int64_t index() const { return index_; }
  int64_t count() const { return count_; }
  int64_t on_this_machine() const { return on_this_machine_; }
  bool leads() const { return index_ == 0; }

  // This rank's consecutive part of so many items.
  Range share(int64_t total) const;
  template <class List>
  List share_of(const List& all) const {
    const Range own = share(std::ssize(all));
    return {all.begin() + own.first, all.begin() + own.end()};
  }
  // Which of some tasks are this rank's, so that all have about the same cost.
  std::vector<bool> deal(std::span<const int64_t> costs) const;

  // Every rank's, in their order.
  std::vector<std::string> gather(const std::string& own) const;
  // The same, holding only one at a time.
  void visit_each(const std::string& own, const std::function<void(std::string)>& visit) const;
  // An Error unless all have the same. `what` is a noun, such as "source".
  void require_alike(const std::string& what, const std::string& own) const;
  std::vector<double> concatenate(const std::vector<double>& own) const;
  void wait() const { gather(""); }
  int64_t sum(int64_t own) const;
  // In place: on every rank, or on one.
  static constexpr int64_t kEveryRank = -1;
  void sum(std::span<float> values, int64_t receiver) const;

 private:
  friend void join_ranks();

  int64_t index_ = 0;
  int64_t count_ = 1;
  int64_t on_this_machine_ = 1;
};

const Ranks& world();

// Makes world() the processes that mpirun or srun started, if there are several. Only then is Open MPI loaded.
void join_ranks();
void leave_ranks();
// Ends every other rank too, which would otherwise wait for this one.
void abort_ranks(int exit_code);

}  // namespace tare
