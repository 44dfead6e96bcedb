#include "base/device.h"

#include <algorithm>

namespace tare {
namespace {

thread_local const Device* own_device = nullptr;

}  // namespace

const Device* current_device() { return own_device; }

std::string device_label() { return own_device != nullptr ? "cuda:" + std::to_string(own_device->index) : "cpu"; }

const Device* device_of(const void* address) {
  return own_device != nullptr && own_device->runtime->holds(address) ? own_device : nullptr;
}

DeviceScope::DeviceScope(const Device* device) : previous_(own_device) {
  if (device != nullptr) device->runtime->enter(device->index);
  own_device = device;
}

DeviceScope::~DeviceScope() {
  if (own_device != nullptr) own_device->runtime->leave();
  own_device = previous_;
}

void synchronize_device() {
  if (own_device != nullptr) own_device->runtime->synchronize();
}

void copy_bytes(std::span<const std::byte> from, std::byte* to) {
  if (device_of(from.data()) == nullptr && device_of(to) == nullptr) {
    std::ranges::copy(from, to);
  } else {
    own_device->runtime->copy(from.data(), std::ssize(from), to);
  }
}

}  // namespace tare
