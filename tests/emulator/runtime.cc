// Emulates CUDA's devices, streams and memory.
#include <emulator.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

struct EmulatedStream {
  std::deque<std::function<void()>> queue;
  int64_t done = 0;

  int64_t queued() const { return done + std::ssize(queue); }
  void run_until(int64_t count) {
    for (; done < count; ++done, queue.pop_front()) queue.front()();
  }
};

struct EmulatedEvent {
  EmulatedStream* stream = nullptr;
  int64_t count = 0;
};

namespace tare::emulator {
namespace {

constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;  // No process has memory up there.

struct Machine {
  std::mutex mutex;
  std::map<uintptr_t, int64_t> live;  // Each allocation's address on the device is paired with its size.
  int64_t allocated = 0;
  std::atomic<int64_t> launches = 0;
  std::deque<EmulatedStream> streams;
  std::deque<EmulatedEvent> events;
  std::deque<std::vector<std::byte>> pinned;
};

Machine& machine() {
  static Machine state;
  return state;
}

int64_t capacity() { return setting("MEMORY", int64_t{80} << 30); }

cudaError_t health() {
  return machine().launches > setting("LOST_AFTER", INT64_MAX) ? cudaErrorLaunchFailure : cudaSuccess;
}

// From here on the memory counts as free, although work that is queued may still use it.
void* retire(void* memory) {
  void* kept = host_address(memory, 1);
  const std::scoped_lock lock(machine().mutex);
  machine().allocated -= machine().live.extract(reinterpret_cast<uintptr_t>(memory)).mapped();
  return kept;
}

}  // namespace

void crash(const char* cause) {
  std::fprintf(stderr, "emulated GPU: %s\n", cause);
  std::abort();
}

int64_t setting(const char* name, int64_t usual) {
  const char* text = std::getenv((std::string("TARE_EMULATED_") + name).c_str());
  return text != nullptr ? std::strtoll(text, nullptr, 10) : usual;
}

void* host_address(const void* address, int64_t bytes) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  const std::scoped_lock lock(machine().mutex);
  auto found = machine().live.upper_bound(number);
  if (found == machine().live.begin()) crash("it was given memory that is not its own");
  --found;
  if (number + bytes > found->first + found->second) crash("it was given memory that is not allocated");
  return reinterpret_cast<void*>(number & ~kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  constexpr int64_t kLongestQueue = 256;
  ++machine().launches;
  if (health() != cudaSuccess) return health();
  stream->queue.push_back(std::move(work));
  stream->run_until(stream->queued() - kLongestQueue);
  return cudaSuccess;
}

}  // namespace tare::emulator

using namespace tare::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  return error == cudaErrorNoDevice ? "no CUDA-capable device is detected" : "unspecified launch failure";
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  machine().launches = 0;  // Each job starts with this call.
  *count = static_cast<int>(setting("GPUS", 1));
  if (setting("OLD_DRIVER", 0) != 0) return cudaErrorInsufficientDriver;
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const auto capability = static_cast<int>(setting("CAPABILITY", 90));
  *properties = {"Emulated GPU", {{static_cast<char>(device)}}, capability / 10, capability % 10};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device < setting("GPUS", 1) ? cudaSuccess : cudaErrorNoDevice; }

cudaError_t cudaMemGetInfo(size_t* unused, size_t* total) {
  const std::scoped_lock lock(machine().mutex);
  *total = capacity();
  *unused = capacity() - machine().allocated;
  return health();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, int /*flags*/) {
  const std::scoped_lock lock(machine().mutex);
  *stream = &machine().streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  stream->run_until(stream->queued());
  return health();
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, int /*flags*/) {
  const std::scoped_lock lock(machine().mutex);
  *event = &machine().events.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->queued()};
  return health();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->stream != nullptr) event->stream->run_until(event->count);
  return health();
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* /*properties*/) {
  *pool = &machine();
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t /*pool*/, int /*attribute*/, void* /*value*/) { return cudaSuccess; }

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t /*pool*/, size_t /*kept*/) { return cudaSuccess; }

cudaError_t cudaMallocFromPoolAsync(void** memory, size_t bytes, cudaMemPool_t /*pool*/, cudaStream_t /*stream*/) {
  const auto size = static_cast<int64_t>(bytes);
  const std::scoped_lock lock(machine().mutex);
  const bool is_taken = machine().launches > setting("FULL_AFTER", INT64_MAX);
  if (is_taken || machine().allocated + size > capacity()) return cudaErrorMemoryAllocation;
  const uintptr_t address = reinterpret_cast<uintptr_t>(std::memset(std::malloc(bytes), 0xFF, bytes)) | kDeviceBit;
  machine().live[address] = size;
  machine().allocated += size;
  *memory = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t stream) {
  stream->queue.emplace_back([kept = retire(memory)] { std::free(kept); });
  return cudaSuccess;
}

cudaError_t cudaFree(void* memory) {
  std::free(retire(memory));
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes) {
  const std::scoped_lock lock(machine().mutex);
  *memory = machine().pinned.emplace_back(bytes).data();
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (kind != cudaMemcpyHostToDevice) from = host_address(from, static_cast<int64_t>(bytes));
  if (kind != cudaMemcpyDeviceToHost) to = host_address(to, static_cast<int64_t>(bytes));
  return enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}
