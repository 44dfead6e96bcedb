#include "engines/gpu.h"

#include <algorithm>
#include <array>

#include "base/named.h"

namespace tare {
namespace {

// The data-center cards' sizes are with ECC on, as they are shipped.
constexpr auto kGpus = std::to_array<Gpu>({
    {"T4", 75, 15'360 * kMiB},
    {"A10", 86, 23'028 * kMiB},
    {"A100", 80, 81'920 * kMiB},
    {"A100-40GB", 80, 40'960 * kMiB},
    {"L4", 89, 23'034 * kMiB},
    {"L40S", 89, 46'068 * kMiB},
    {"H100", 90, 81'559 * kMiB},
    {"H200", 90, 143'771 * kMiB},
    {"B200", 100, 183'359 * kMiB},
    {"RTX3090", 86, 24'576 * kMiB},
    {"RTX4090", 89, 24'564 * kMiB},
    {"RTX5090", 120, 32'607 * kMiB},
    {"MI300X", 0, 196'592 * kMiB},
});

std::string bare_name(std::string_view name) {
  std::string bare = lower_case(name);
  std::erase_if(bare, [](unsigned char letter) { return letter == ' ' || letter == '-' || letter == '_'; });
  // nvidia-smi's names also give the board and the memory, as in "A100-SXM4-80GB" and "H100 80GB HBM3".
  for (const std::string_view word :
       {"nvidia", "geforce", "rtx", "tesla", "amd", "instinct", "sxm4", "sxm5", "sxm", "pcie", "hbm3"}) {
    if (const size_t at = bare.find(word); at != std::string::npos) bare.erase(at, word.size());
  }
  if (bare == "a10080gb" || bare == "h10080gb") bare.resize(4);
  // Each of these has the other's chip and memory.
  if (bare == "h200nvl") return "h200";
  if (bare == "l40") return "l40s";
  return bare == "a10g" ? "a10" : bare;
}

}  // namespace

bool Gpu::multiplies(const Scheme& scheme) const {
  if (!scheme.inputs) return false;
  if (scheme.weights.is_microscaled()) return is_blackwell();
  return scheme.inputs->element.integer || has_fp8();
}

std::span<const Gpu> all_gpus() { return kGpus; }

const Gpu* find_gpu(std::string_view name) {
  const auto* gpu = std::ranges::find(kGpus, bare_name(name), [](const Gpu& row) { return bare_name(row.name); });
  return gpu != kGpus.end() ? gpu : nullptr;
}

std::string gpu_names() { return names_of(kGpus); }

}  // namespace tare
