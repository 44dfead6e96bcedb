#include "pipeline/options/resources.h"

#include "base/option_errors.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "kernels/matmul.h"

namespace tare {
namespace {

constexpr int64_t kMaxThreads = 1024;

DType choose_compute(const std::string& option) {
  const std::string name = lower_case(option);
  if (name == "f32" || (name.empty() && !has_fast_bf16())) return DType::kF32;
  if (!name.empty() && name != "bf16") refuse_choice("--compute", option, "bf16, f32");
  if (has_fast_bf16()) return DType::kBf16;
  refuse_option("--compute", "this processor has no BF16 matrix instructions", "use f32, or leave it out");
}

int checked_threads(int threads) {
  require_within("--threads", threads, 1, kMaxThreads);
  return threads > 0 ? threads : usual_thread_count();
}

}  // namespace

Resources::Resources(const CommonOptions& options)
    : compute(choose_compute(options.compute)),
      budget(options.max_memory.empty() ? 0 : parse_size(options.max_memory, "--max-memory")),
      threads(checked_threads(options.threads)),
      on_warning_(options.on_warning) {}

void Resources::announce(const std::vector<std::string>& warnings) const {
  for (const std::string& warning : warnings) {
    if (on_warning_ && add_once(announced_, warning)) on_warning_(warning);
  }
}

int64_t Resources::store_memory(int64_t working_memory, const Inventory& inventory) const {
  return budget.spare_after(fixed_memory(working_memory, inventory));
}

int64_t fixed_memory(int64_t working_memory, const Inventory& inventory) {
  constexpr int64_t kProgram = 80 * kMiB;  // The libraries, their generated code, and what the heap keeps.
  constexpr int64_t kPerThread = 2 * kMiB;
  constexpr int64_t kPerTensor = 9 * kKiB;  // Its entries in headers, plans and reports measured 5 to 8 KiB.
  return working_memory + kProgram + (kPerThread * thread_count()) + (kPerTensor * std::ssize(inventory.parameters));
}

}  // namespace tare
