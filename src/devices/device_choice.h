// Chooses the device that a job computes on, by --device.
#pragma once

#include <optional>
#include <string>

#include "base/device.h"

namespace tare {

// Throws unless the option is empty, auto, cpu, cuda or cuda:N. The error names it as `place`.
void check_device_option(const std::string& option, const std::string& place);

// Makes the chosen device the current one for as long as it lives. Under MPI, all ranks take a GPU or none does.
class DeviceChoice {
 public:
  // If `objection` is not empty, it says why `auto` is to take the CPU even if there is a GPU.
  explicit DeviceChoice(const std::string& option, const std::string& objection = "");

  // Names the GPU, or says why `auto` took the CPU. It is empty if the CPU was asked for.
  const std::string& note() const { return note_; }
  // It is empty unless `auto` passed over a GPU.
  const std::string& warning() const { return warning_; }

  // If the GPU lacks room for so many bytes, `auto` takes the CPU from here on. Nothing may lie on the GPU yet, and
  // every rank must call it.
  void fit(int64_t working);

 private:
  // Returns whether every rank can go on with its GPU. `problem` is empty if this one can.
  bool agree(const std::string& problem);
  void open(int64_t index);
  void share_memory(const std::string& uuid);

  bool is_automatic_;
  Device device_;
  std::optional<DeviceScope> scope_;
  std::string note_;
  std::string warning_;
};

// Returns the bytes of the current device that a job needs if its own work takes so many.
int64_t needed_on_device(int64_t working);
// Returns the bytes that are then left for activations or weights, which is 0 on the CPU. It throws if there is no
// room.
int64_t spare_on_device(int64_t working);

}  // namespace tare
