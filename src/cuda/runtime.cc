#include "cuda/runtime.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

namespace tare::cuda {
namespace {

// Uploads pass through two pinned buffers in turn, so that the host fills one while the other crosses the bus.
constexpr int64_t kPinnedBytes = 4 * kMiB;

// A stream, with all that only one thread may use at a time. Lanes are kept for reuse, since handles are slow to make.
struct Lane {
  int device = 0;
  cudaMemPool_t pool = nullptr;
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  cusolverDnHandle_t solver = nullptr;
  cusolverDnParams_t solver_parameters = nullptr;
  std::byte* pinned = nullptr;
  std::array<cudaEvent_t, 2> sent{};
  size_t half = 0;
  int64_t used = 0;  // This counts bytes of the current half.
};

struct Lanes {
  cudaMemPool_t pool = nullptr;  // The device's default pool is left to the rest of the process, such as PyTorch.
  std::vector<std::unique_ptr<Lane>> idle;
  int busy = 0;
};

struct Shared {
  DeviceFailure fail = nullptr;
  std::shared_mutex mutex;
  std::map<int, Lanes> lanes;                       // The key is the device's index.
  std::map<const std::byte*, int64_t> allocations;  // Each start is paired with its size.
};

Shared& shared() {
  static Shared state;
  return state;
}

thread_local std::vector<std::unique_ptr<Lane>> entered;

Lane& lane() { return *entered.back(); }

cudaMemPool_t make_pool(int device) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = device;
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties));
  uint64_t kept = UINT64_MAX;  // Otherwise every wait would hand the pool's free memory back to the driver.
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  return pool;
}

std::unique_ptr<Lane> make_lane(int device, cudaMemPool_t pool) {
  auto made = std::make_unique<Lane>(Lane{device, pool});
  check(cudaStreamCreateWithFlags(&made->stream, cudaStreamNonBlocking));
  check(cudaMallocHost(reinterpret_cast<void**>(&made->pinned), 2 * kPinnedBytes));
  for (cudaEvent_t& event : made->sent) check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return made;
}

void enter(int index) {
  check(cudaSetDevice(index));
  const std::scoped_lock lock(shared().mutex);
  Lanes& lanes = shared().lanes[index];
  if (lanes.pool == nullptr) lanes.pool = make_pool(index);
  if (lanes.idle.empty()) lanes.idle.push_back(make_lane(index, lanes.pool));
  entered.push_back(std::move(lanes.idle.back()));
  lanes.idle.pop_back();
  ++lanes.busy;
}

// Whoever needs the results has already waited for them, and has heard of any failure then.
void leave() noexcept {
  cudaStreamSynchronize(stream());
  const std::scoped_lock lock(shared().mutex);
  Lanes& lanes = shared().lanes[lane().device];
  lanes.idle.push_back(std::move(entered.back()));
  entered.pop_back();
  if (--lanes.busy == 0) cudaMemPoolTrimTo(lanes.pool, 0);
  if (!entered.empty()) cudaSetDevice(lane().device);
}

void synchronize() { check(cudaStreamSynchronize(stream())); }

bool holds(const void* address) {
  const auto* byte = static_cast<const std::byte*>(address);
  const std::shared_lock lock(shared().mutex);
  auto found = shared().allocations.upper_bound(byte);
  if (found == shared().allocations.begin()) return false;
  --found;
  return std::less<>()(byte, found->first + found->second);
}

void upload(const std::byte* from, int64_t bytes, std::byte* to) {
  Lane& own = lane();
  for (const Range part : cut(bytes, kPinnedBytes)) {
    if (own.used + part.count > kPinnedBytes) {
      check(cudaEventRecord(own.sent[own.half], own.stream));
      own.half = 1 - own.half;
      own.used = 0;
      check(cudaEventSynchronize(own.sent[own.half]));
    }
    std::byte* pinned = own.pinned + (own.half * kPinnedBytes) + own.used;
    std::memcpy(pinned, from + part.first, part.count);
    own.used += round_up(part.count, 64);
    check(cudaMemcpyAsync(to + part.first, pinned, part.count, cudaMemcpyHostToDevice, own.stream));
  }
}

int count_devices() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) return 0;
  if (status == cudaErrorInsufficientDriver) return -1;  // DeviceChoice explains this case.
  check(status);
  return count;
}

DeviceProperties describe(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index));
  return {properties.name,
          {properties.uuid.bytes, sizeof properties.uuid.bytes},
          (10 * properties.major) + properties.minor};
}

int64_t free_memory() {
  size_t unused = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&unused, &total));
  return static_cast<int64_t>(unused);
}

BackEnd make_back_end() {
  BackEnd made{{enter, leave, synchronize, allocate, release, holds, copy}, {}, count_devices, describe, free_memory};
  for (const auto add :
       {add_attention_kernels, add_column_kernels, add_copy_kernels, add_gradient_kernels, add_product_kernels,
        add_recurrent_kernels, add_rounding_kernels, add_row_kernels, add_softmax_kernels, add_solver_kernels}) {
    add(made.kernels);
  }
  return made;
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // A later launch would otherwise report it again.
  shared().fail(cudaGetErrorString(status), status == cudaErrorMemoryAllocation);
}

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  shared().fail(cublasGetStatusName(status), status == CUBLAS_STATUS_ALLOC_FAILED);
}

void check(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  shared().fail(("cuSOLVER's status is " + std::to_string(status)).c_str(), status == CUSOLVER_STATUS_ALLOC_FAILED);
}

cudaStream_t stream() { return lane().stream; }

cublasHandle_t blas_handle() {
  if (lane().blas == nullptr) {
    check(cublasCreate(&lane().blas));
    check(cublasSetStream(lane().blas, stream()));
  }
  return lane().blas;
}

cusolverDnHandle_t solver_handle() {
  if (lane().solver == nullptr) {
    check(cusolverDnCreate(&lane().solver));
    check(cusolverDnSetStream(lane().solver, stream()));
  }
  return lane().solver;
}

cusolverDnParams_t solver_parameters() {
  if (lane().solver_parameters == nullptr) check(cusolverDnCreateParams(&lane().solver_parameters));
  return lane().solver_parameters;
}

// With one more byte, the address of an empty matrix at the very end still counts as the device's.
std::byte* allocate(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMallocFromPoolAsync(&memory, bytes + 1, lane().pool, stream()));
  const std::scoped_lock lock(shared().mutex);
  shared().allocations[static_cast<std::byte*>(memory)] = bytes + 1;
  return static_cast<std::byte*>(memory);
}

void release(std::byte* memory) noexcept {
  {
    const std::scoped_lock lock(shared().mutex);
    shared().allocations.erase(memory);
  }
  entered.empty() ? cudaFree(memory) : cudaFreeAsync(memory, stream());
}

void copy(const std::byte* from, int64_t bytes, std::byte* to) {
  if (bytes == 0) return;
  if (!holds(from)) return upload(from, bytes, to);
  const bool stays = holds(to);
  check(cudaMemcpyAsync(to, from, bytes, stays ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost, stream()));
  if (!stays) synchronize();
}

}  // namespace tare::cuda

extern "C" [[gnu::visibility("default")]] const tare::BackEnd* tare::tare_cuda_back_end(size_t size,
                                                                                        DeviceFailure fail) {
  static const BackEnd kBackEnd = cuda::make_back_end();
  cuda::shared().fail = fail;
  return size == sizeof kBackEnd ? &kBackEnd : nullptr;
}
