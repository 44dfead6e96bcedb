// A GPU, as the code above the kernels sees it. An address says where its memory is, so a matrix needs no other mark.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace tare {

struct DeviceKernels;

// What a back end does beside its kernels. Work is queued on the calling thread's stream, and runs in that order.
struct DeviceRuntime {
  // These give the thread a stream of its own on a device, and take it back. The calls may nest.
  void (*enter)(int index);
  void (*leave)() noexcept;
  void (*synchronize)();
  std::byte* (*allocate)(int64_t bytes);
  void (*release)(std::byte* memory) noexcept;
  bool (*holds)(const void* address);
  // Either side may be on the host. The host's memory is free for other use once it returns.
  void (*copy)(const std::byte* from, int64_t bytes, std::byte* to);
};

struct Device {
  const DeviceRuntime* runtime = nullptr;
  const DeviceKernels* kernels = nullptr;
  int index = 0;
  std::string name;    // An example is "NVIDIA H100 80GB HBM3".
  int64_t memory = 0;  // This process may take so many bytes of it.
};

// Returns the device that this thread works on, or null for the CPU.
const Device* current_device();
// Returns "cpu", or "cuda:" and the current device's index.
std::string device_label();
// Returns null for the host's memory.
const Device* device_of(const void* address);

// Makes a device, or with null the CPU, this thread's current one until it goes out of scope.
class DeviceScope {
 public:
  explicit DeviceScope(const Device* device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  const Device* previous_;
};

// Waits until this thread's work on its device is done, and throws if any of that has failed.
void synchronize_device();

// Copies within the host or the device, or from one to the other.
void copy_bytes(std::span<const std::byte> from, std::byte* to);

}  // namespace tare
