#include "devices/device_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/option_errors.h"
#include "base/ranks.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "devices/cuda_library.h"
#include "devices/kernel_check.h"

namespace tare {
namespace {

constexpr const char* kNoDriver = "no NVIDIA driver was found";
constexpr const char* kNoGpu = "CUDA finds no GPU";

// Returns nothing unless the option asks for a GPU.
std::optional<int64_t> gpu_index(const std::string& option, const std::string& place = "--device") {
  const std::string name = lower_case(option);
  if (name.empty() || name == "auto" || name == "cpu") return std::nullopt;
  if (name == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  const char* end = name.data() + name.size();
  uint16_t index = 0;
  if (name.starts_with(kPrefix)) {
    const auto [last, error] = std::from_chars(name.data() + kPrefix.size(), end, index);
    if (error == std::errc() && last == end) return index;
  }
  refuse_option(place, fmt::format("\"{}\" names no device", option),
                "choose auto, cpu, cuda, or cuda:N for GPU number N");
}

[[noreturn]] void refuse_gpu(const std::string& cause, const std::string& remedy) {
  throw Error(
      {.fault = Fault::kMachine, .place = "--device", .cause = cause, .remedy = remedy + ", or pass --device cpu"});
}

std::string lack_of_room(int64_t working) {
  const Device& device = *current_device();
  if (needed_on_device(working) <= device.memory) return "";
  return fmt::format("this job needs {} of GPU memory, but {} has only {} free{}",
                     format_size(needed_on_device(working)), device_label(), format_size(device.memory),
                     world().count() > 1 ? " for this rank" : "");
}

}  // namespace

void check_device_option(const std::string& option, const std::string& place) { gpu_index(option, place); }

DeviceChoice::DeviceChoice(const std::string& option, const std::string& objection)
    : is_automatic_(!gpu_index(option)), scope_(std::in_place, nullptr) {
  if (lower_case(option) == "cpu") return;
  std::string problem;
  try {
    if (!may_have_gpu()) refuse_gpu(kNoDriver, "install it");
    if (is_automatic_ && !objection.empty()) refuse_gpu(objection, "");
    open(gpu_index(option).value_or(0));
  } catch (const Error& error) {
    if (!is_automatic_) throw;
    problem = error.problem().cause;
  }
  if (!agree(problem)) return;
  note_ = device_.name;
  share_memory(cuda_back_end().describe(device_.index).uuid);
}

// The ranks on a machine take its GPUs in turn, from the given one on.
void DeviceChoice::open(int64_t index) {
  constexpr int kOldestCapability = 80;
  const BackEnd& back_end = cuda_back_end();
  const int count = back_end.count_devices();
  if (count < 0) refuse_gpu("the NVIDIA driver is too old for CUDA 13", "install version 580 or later");
  if (count == 0) refuse_gpu(kNoGpu, "check nvidia-smi and CUDA_VISIBLE_DEVICES");
  if (index >= count) {
    refuse_gpu(fmt::format("there is no GPU number {}, since CUDA finds {}", index, counted(count, "GPU")),
               "count from cuda:0");
  }
  const auto own = static_cast<int>((index + world().index_on_this_machine()) % count);
  const DeviceProperties properties = back_end.describe(own);
  if (properties.capability < kOldestCapability) {
    refuse_gpu(fmt::format("{} has compute capability {:.1f}, and tare needs 8.0", properties.name,
                           properties.capability / 10.0),
               "choose a GPU from Ampere on");
  }
  device_ = {&back_end.runtime, &back_end.kernels, own, properties.name};
  scope_.emplace(&device_);
  if (const std::vector<std::string> wrong = differing_kernels(); !wrong.empty()) {
    refuse_gpu(fmt::format("{} does not compute what the CPU does, in {}", properties.name, comma_list(wrong)),
               "check the GPU and its driver");
  }
}

bool DeviceChoice::agree(const std::string& problem) {
  const std::vector<std::string> all = world().gather(problem);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  if (first == all.end()) return true;
  scope_.emplace(nullptr);
  note_ = *first;
  if (note_ != kNoDriver && note_ != kNoGpu) warning_ = "tare runs on the CPU, since " + note_;
  return false;
}

// No rank takes memory before every rank has looked at what is free.
void DeviceChoice::share_memory(const std::string& uuid) {
  device_.memory = cuda_back_end().free_memory();
  device_.memory /= std::ranges::count(world().gather(uuid), uuid);
}

void DeviceChoice::fit(int64_t working) {
  if (is_automatic_ && current_device() != nullptr) agree(lack_of_room(working));
}

// The rest is for the libraries' workspaces, attention's scores, and the gaps that the allocator leaves.
int64_t needed_on_device(int64_t working) { return working + (working / 8) + kGiB; }

int64_t spare_on_device(int64_t working) {
  if (current_device() == nullptr) return 0;
  if (const std::string cause = lack_of_room(working); !cause.empty()) {
    refuse_gpu(cause, world().count() > 1 ? "stop the other programs on it, run one rank for each GPU"
                                          : "stop the other programs on it, choose another with --device cuda:N");
  }
  return (current_device()->memory - needed_on_device(working)) / 16 * 15;
}

}  // namespace tare
