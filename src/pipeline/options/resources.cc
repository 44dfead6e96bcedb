#include "pipeline/options/resources.h"

#include "base/environment.h"
#include "base/option_errors.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "kernels/matmul.h"

namespace tare {
namespace {

constexpr int64_t kMaxThreads = 1024;

// NVIDIA's libraries and the driver take this much of the host's memory.
constexpr int64_t kForCuda = kGiB;

DType choose_compute(const std::string& option, Resources::Work work) {
  const std::string name = lower_case(option);
  const bool has_gpu = current_device() != nullptr;
  const bool has_bf16 = has_gpu || has_fast_bf16();
  if (name.empty() && has_bf16) return DType::kBf16;
  if (name.empty()) return work == Resources::Work::kQuantizing && has_fast_int16() ? DType::kI16 : DType::kF32;
  if (name == "f32") return DType::kF32;
  if (name == "i16" && has_gpu)
    refuse_option("--compute", "i16 is only for the CPU", "add --device cpu, or leave it out");
  if (name == "i16") return DType::kI16;
  if (name != "bf16") refuse_choice("--compute", option, "bf16, i16, f32");
  if (has_bf16) return DType::kBf16;
  refuse_option("--compute", "this processor has no BF16 matrix instructions", "use i16 or f32, or leave it out");
}

int64_t memory_cap(const CommonOptions& options) {
  return options.max_memory.empty() ? 0 : parse_size(options.max_memory, "--max-memory");
}

DeviceChoice choose_device(const CommonOptions& options, Resources::Work work) {
  const std::string option = options.device.empty() ? environment_variable({"TARE_DEVICE"}) : options.device;
  check_device_option(option, options.device.empty() ? "TARE_DEVICE" : "--device");
  const bool is_tight = memory_cap(options) > 0 && memory_cap(options) < 4'000'000'000;
  return DeviceChoice(
      work != Resources::Work::kOther ? option : "cpu",
      is_tight ? "--max-memory is under 4 GB, and CUDA's libraries would take 1 GB of it; --device cuda allows that"
               : "");
}

int checked_threads(int threads) {
  require_within("--threads", threads, 1, kMaxThreads);
  return threads > 0 ? threads : usual_thread_count();
}

}  // namespace

Resources::Resources(const CommonOptions& options, Work work)
    : budget(memory_cap(options)),
      threads(checked_threads(options.threads)),
      device(choose_device(options, work)),
      compute(choose_compute(options.compute, work)),
      work_(work),
      may_drop_threads_(options.threads == 0),
      compute_option_(options.compute),
      on_warning_(options.on_warning) {
  limit_spinning();
}

void Resources::fit(const std::function<int64_t()>& working_memory, const Inventory& inventory,
                    std::vector<std::string>& warnings) {
  device.fit(working_memory());
  compute = choose_compute(compute_option_, work_);
  if (!device.warning().empty()) add_once(warnings, device.warning());
  while (may_drop_threads_ && thread_count() > 1 && !budget.covers(fixed_memory(working_memory(), inventory)))
    fewer_threads_.emplace(thread_count() * 3 / 4);
}

void Resources::announce(const std::vector<std::string>& warnings) const {
  for (const std::string& warning : warnings) {
    if (on_warning_ && add_once(announced_, warning)) on_warning_(warning);
  }
}

int64_t Resources::store_memory(int64_t working_memory, const Inventory& inventory) const {
  return budget.spare_after(fixed_memory(working_memory, inventory),
                            thread_count() > 1 ? "use fewer --threads or shorter windows" : "use shorter windows");
}

StoreLimits Resources::store_limits(int64_t working_memory, const Inventory& inventory,
                                    const Path& spill_folder) const {
  return {store_memory(working_memory, inventory), spill_folder, spare_on_device(working_memory)};
}

int64_t fixed_memory(int64_t working_memory, const Inventory& inventory) {
  constexpr int64_t kProgram = 80 * kMiB;  // The libraries, their generated code, and what the heap keeps.
  constexpr int64_t kPerThread = 2 * kMiB;
  constexpr int64_t kPerTensor = 9 * kKiB;  // Its entries in headers, plans and reports measured 5 to 8 KiB.
  return working_memory + kProgram + (current_device() != nullptr ? kForCuda : 0) + (kPerThread * thread_count()) +
         (kPerTensor * std::ssize(inventory.parameters));
}

}  // namespace tare
