// The GPUs that --gpu names.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "formats/scheme.h"

namespace tare {

struct Gpu {
  std::string_view name;
  int capability;  // CUDA's compute capability times 10, as in sm_89; 0 for AMD's gfx942.
  int64_t memory;  // In bytes, as the driver reports it.

  bool is_amd() const { return capability == 0; }
  bool is_blackwell() const { return capability >= 100; }
  bool has_bf16() const { return is_amd() || capability >= 80; }
  bool has_fp8() const { return is_amd() || capability >= 89; }
  // Whether its tensor cores take the scheme's rounded inputs. Weights alone are always widened to 16 bits first.
  bool multiplies(const Scheme& scheme) const;
};

std::span<const Gpu> all_gpus();
// Ignores letter case, spaces, dashes and the words NVIDIA, GeForce, RTX, Tesla, AMD and Instinct. Returns null for an
// unknown name.
const Gpu* find_gpu(std::string_view name);
std::string gpu_names();

}  // namespace tare
