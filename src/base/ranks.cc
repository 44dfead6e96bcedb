#include "base/ranks.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <utility>

#include "base/environment.h"
#include "base/lists.h"
#include "base/message.h"

namespace tare {
namespace {

constexpr const char* kLibrary = "libmpi.so.40";  // Open MPI 3 to 5.
constexpr int64_t kMostAtOnce = 1 << 26;          // MPI counts in int.

[[noreturn]] void refuse_library(const std::string& cause) {
  throw Error({.fault = Fault::kMachine,
               .file = kLibrary,
               .cause = cause,
               .remedy = "put Open MPI's lib folder in LD_LIBRARY_PATH, or run tare as one process"});
}

// mpi.h's constants are the addresses of symbols, so they too are looked up.
struct Mpi {
  void* handle = ::dlopen(kLibrary, RTLD_NOW | RTLD_GLOBAL);
  decltype(&MPI_Init_thread) init = find<decltype(init)>("MPI_Init_thread");
  decltype(&MPI_Finalize) finalize = find<decltype(finalize)>("MPI_Finalize");
  decltype(&MPI_Abort) abort = find<decltype(abort)>("MPI_Abort");
  decltype(&MPI_Comm_rank) rank = find<decltype(rank)>("MPI_Comm_rank");
  decltype(&MPI_Comm_size) size = find<decltype(size)>("MPI_Comm_size");
  decltype(&MPI_Bcast) broadcast = find<decltype(broadcast)>("MPI_Bcast");
  decltype(&MPI_Allgather) all_gather = find<decltype(all_gather)>("MPI_Allgather");
  decltype(&MPI_Allreduce) all_reduce = find<decltype(all_reduce)>("MPI_Allreduce");
  decltype(&MPI_Reduce) reduce = find<decltype(reduce)>("MPI_Reduce");
  decltype(&MPI_Isend) send = find<decltype(send)>("MPI_Isend");
  decltype(&MPI_Iprobe) probe = find<decltype(probe)>("MPI_Iprobe");
  MPI_Comm all = find<MPI_Comm>("ompi_mpi_comm_world");
  MPI_Datatype bytes = find<MPI_Datatype>("ompi_mpi_byte");
  MPI_Datatype floats = find<MPI_Datatype>("ompi_mpi_float");
  MPI_Op add = find<MPI_Op>("ompi_mpi_op_sum");

  template <class Pointer>
  Pointer find(const char* name) const {
    void* symbol = handle != nullptr ? ::dlsym(handle, name) : nullptr;
    if (symbol == nullptr) refuse_library("this job has several ranks, but Open MPI cannot be loaded");
    return reinterpret_cast<Pointer>(symbol);
  }
};

// A failed call ends the whole job, which is MPI's default.
const Mpi& mpi() {
  static const Mpi kMpi;
  return kMpi;
}

constinit Ranks joined_ranks;
constinit bool mpi_is_running = false;

int64_t number_in(const char* variable) { return std::strtoll(environment_variable({variable}).c_str(), nullptr, 10); }

int64_t launched_ranks() {
  // A batch script has SLURM_NTASKS too, but only srun's tasks have this. Those of `srun --pty` are a user's shells.
  const int64_t tasks = number_in("SLURM_PTY_PORT") > 0 ? 0 : number_in("SLURM_STEP_NUM_TASKS");
  return number_in("OMPI_COMM_WORLD_SIZE") > 0 ? number_in("OMPI_COMM_WORLD_SIZE") : tasks;
}

constexpr int kFailureTag = 1;

// Whether one of the first `senders` ranks says within this time that it has failed.
bool hears_of_failure(int64_t senders, std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int rank = 0; rank < senders; ++rank) {
      int arrived = 0;
      mpi().probe(rank, kFailureTag, mpi().all, &arrived, MPI_STATUS_IGNORE);
      if (arrived != 0) return true;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return false;
}

// A rank that fails after another's message has come stays silent. Of those whose messages cross, the lowest wins.
bool is_first_to_fail(const Ranks& ranks) {
  if (hears_of_failure(ranks.count(), std::chrono::milliseconds(50))) return false;
  for (int rank = 0; rank < ranks.count(); ++rank) {
    MPI_Request request = nullptr;  // It is never waited for, since the job ends.
    if (rank != ranks.index()) mpi().send(nullptr, 0, mpi().bytes, rank, kFailureTag, mpi().all, &request);
  }
  // Rank 0 has nobody to hear from, but its probes keep its messages moving.
  constexpr std::chrono::milliseconds kCrossing(500);
  if (ranks.leads()) {
    hears_of_failure(1, kCrossing);
    return true;
  }
  return !hears_of_failure(ranks.index(), kCrossing);
}

}  // namespace

Range Ranks::share(int64_t total) const {
  const int64_t first = total * index_ / count_;
  return {first, (total * (index_ + 1) / count_) - first};
}

// The costliest task goes first, each to the rank that has the least work so far.
std::vector<bool> Ranks::deal(std::span<const int64_t> costs) const {
  std::vector<size_t> order(costs.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t task) { return costs[task]; });
  std::vector<int64_t> loads(count_);
  std::vector<bool> own(costs.size());
  for (const size_t task : order) {
    const auto least = std::ranges::min_element(loads);
    *least += costs[task];
    own[task] = least - loads.begin() == index_;
  }
  return own;
}

void Ranks::visit_each(const std::string& own, const std::function<void(std::string)>& visit) const {
  if (count_ == 1) return visit(own);
  const int64_t size = std::ssize(own);
  std::vector<int64_t> sizes(count_);
  mpi().all_gather(&size, sizeof size, mpi().bytes, sizes.data(), sizeof size, mpi().bytes, mpi().all);
  for (int rank = 0; rank < count_; ++rank) {
    std::string bytes = rank == index_ ? own : std::string(sizes[rank], '\0');
    for (const Range part : cut(sizes[rank], kMostAtOnce)) {
      mpi().broadcast(&bytes[part.first], static_cast<int>(part.count), mpi().bytes, rank, mpi().all);
    }
    visit(std::move(bytes));
  }
}

std::vector<std::string> Ranks::gather(const std::string& own) const {
  std::vector<std::string> all;
  visit_each(own, [&](std::string bytes) { all.push_back(std::move(bytes)); });
  return all;
}

void Ranks::require_alike(const std::string& what, const std::string& own) const {
  const std::vector<std::string> all = gather(own);
  const auto other = std::ranges::find_if(all, [&](const std::string& theirs) { return theirs != all[0]; });
  if (other == all.end()) return;
  throw Error({.cause = fmt::format("ranks 0 and {} differ in their {}", other - all.begin(), what),
               .remedy = "give every rank the same command, and files and a hub cache that all of them share"});
}

std::vector<double> Ranks::concatenate(const std::vector<double>& own) const {
  Message message;
  message.put(own);
  std::vector<double> all;
  for (std::string& bytes : gather(message.bytes())) {
    std::vector<double> part;
    Message(std::move(bytes)).take(part);
    append(all, part);
  }
  return all;
}

int64_t Ranks::sum(int64_t own) const {
  int64_t total = 0;
  for (const std::string& number : gather(std::to_string(own))) total += std::stoll(number);
  return total;
}

void Ranks::sum(std::span<float> values, int64_t receiver) const {
  if (count_ == 1) return;
  // MPI takes a second copy of what it adds, so the parts are small.
  for (const Range part : cut(std::ssize(values), kMostAtOnce / 64)) {
    float* data = &values[part.first];
    const auto count = static_cast<int>(part.count);
    if (receiver == kEveryRank) {
      mpi().all_reduce(MPI_IN_PLACE, data, count, mpi().floats, mpi().add, mpi().all);
    } else {
      mpi().reduce(receiver == index_ ? MPI_IN_PLACE : data, receiver == index_ ? data : nullptr, count, mpi().floats,
                   mpi().add, static_cast<int>(receiver), mpi().all);
    }
  }
}

const Ranks& world() { return joined_ranks; }

void join_ranks() {
  const int64_t started = launched_ranks();
  if (started <= 1) return;
  int provided = 0;
  int index = 0;
  int count = 0;
  mpi().init(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  mpi().rank(mpi().all, &index);
  mpi().size(mpi().all, &count);
  if (count != started) {
    throw Error({.cause = fmt::format("{} tasks were started, but Open MPI finds {}", started, count),
                 .remedy = "give srun --mpi=pmix, or use mpirun; to run alone, unset SLURM_STEP_NUM_TASKS"});
  }
  mpi_is_running = true;
  joined_ranks.index_ = index;
  joined_ranks.count_ = count;
  std::array<char, 256> host{};
  ::gethostname(host.data(), host.size() - 1);
  const std::vector<std::string> hosts = joined_ranks.gather(host.data());
  joined_ranks.on_this_machine_ = std::ranges::count(hosts, host.data());
  joined_ranks.index_on_this_machine_ = std::count(hosts.begin(), hosts.begin() + index, host.data());
}

void leave_ranks() {
  if (std::exchange(mpi_is_running, false)) mpi().finalize();
}

bool claim_failure_report() {
  if (launched_ranks() <= 1) return true;
  const char* own_rank = number_in("OMPI_COMM_WORLD_SIZE") > 0 ? "OMPI_COMM_WORLD_RANK" : "SLURM_PROCID";
  if (mpi_is_running ? is_first_to_fail(world()) : number_in(own_rank) == 0) return true;
  // The launcher ends every rank as soon as one exits with an error.
  std::this_thread::sleep_for(std::chrono::seconds(5));
  return false;
}

void abort_ranks(int exit_code) {
  if (!mpi_is_running) return;
  // Open MPI 5 can put a stray NUL into output that it is still forwarding when the abort reaches it.
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
  mpi().abort(mpi().all, exit_code);
}

}  // namespace tare
