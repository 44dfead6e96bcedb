// The interface between the kernels and a GPU's back end, which is a library of its own. A kernel runs on the device if
// its matrices lie there. Spans are always the host's, and the back end copies them as needed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/device.h"
#include "kernels/algebra.h"
#include "kernels/attention.h"
#include "kernels/columns.h"
#include "kernels/delta_rule.h"
#include "kernels/gather.h"
#include "kernels/gradients.h"
#include "kernels/permute.h"
#include "kernels/pooling.h"
#include "kernels/rounding.h"
#include "kernels/rows.h"
#include "kernels/softmax.h"
#include "kernels/solve_rows.h"
#include "kernels/state_space.h"

namespace tare {

// out = first x second, for `count` triples of matrices. The operands are both BF16 or both F32.
struct DeviceProduct {
  struct Operand {
    AnyRows rows;
    bool transposed = false;
    int64_t step = 0;  // This counts elements from one matrix to the next.
  };
  Operand first;
  Operand second;
  PerHead<float> out;
  bool adds = false;  // The product is added to what `out` holds.
  int64_t count = 1;
};

// A member that is named after a kernel does what that kernel does.
struct DeviceKernels {
  void (*convert)(const AnyRows& in, const AnyRowsOf<std::byte>& out);
  float (*amax)(const AnyRows& values);

  void (*multiply)(const DeviceProduct& product);
  decltype(&tare::factor_cholesky) factor_cholesky;
  decltype(&tare::cholesky_solve) cholesky_solve;

  decltype(&tare::normalize) normalize;
  decltype(&tare::activate_gated) activate_gated;  // An empty `up` stands for ones.
  decltype(&tare::activate_clipped_pairs) activate_clipped_pairs;
  decltype(&tare::soft_cap) soft_cap;
  decltype(&tare::clip) clip;
  decltype(&tare::apply_sigmoid_gates) apply_sigmoid_gates;
  decltype(&tare::set_to_zero) set_to_zero;
  decltype(&tare::scale_rows) scale_rows;
  decltype(&tare::scale_and_shift) scale_and_shift;
  decltype(&tare::rotate_heads) rotate_heads;

  decltype(&tare::add_scaled) add_scaled;
  decltype(&tare::scale_columns) scale_columns;
  decltype(&tare::add_column_sums) add_column_sums;
  std::vector<RowProducts> (*row_products)(ConstMatrix first, ConstMatrix second);

  decltype(&tare::gather_rows) gather_rows;
  decltype(&tare::scatter_add_rows) scatter_add_rows;
  decltype(&tare::copy_heads) copy_heads;
  decltype(&tare::separate_pairs) separate_pairs;
  decltype(&tare::gather_columns) gather_columns;
  decltype(&tare::permute_symmetric) permute_symmetric;

  // Fills the last tokens of the caches with equal shares of the rows. Their pages must exist and be their own.
  void (*store_in_pages)(ConstMatrix keys, ConstMatrix values, std::span<const CachePages* const> caches);
  decltype(&tare::attend) attend;
  decltype(&tare::attend_last_tokens) attend_last_tokens;
  decltype(&tare::choose_keys) choose_keys;
  decltype(&tare::convolve_causally) convolve_causally;
  decltype(&tare::scan) scan;
  decltype(&tare::apply_delta_rule) apply_delta_rule;
  decltype(&tare::pool_runs) pool_runs;

  decltype(&tare::tally_logits) tally_logits;
  decltype(&tare::pick_logits) pick_logits;

  decltype(&tare::normalize_backward) normalize_backward;
  decltype(&tare::activate_backward) activate_backward;
  decltype(&tare::activate_clipped_pairs_backward) activate_clipped_pairs_backward;
  decltype(&tare::clip_backward) clip_backward;
  decltype(&tare::add_block_products) add_block_products;
  decltype(&tare::softmax_backward) softmax_backward;
  decltype(&tare::kl_backward) kl_backward;

  // These take results that already have their shape, and a tensor scale that is already known.
  decltype(&tare::encode) encode;
  void (*decode)(const QuantizedTensor& tensor, float multiplier, const AnyRowsOf<std::byte>& out);
  decltype(&tare::round_values) round_values;
  decltype(&tare::invert_runs) invert_runs;
  void (*solve_rows)(const HessianFactor& factor, ConstMatrix weights, const WeightRounding& rounding,
                     QuantizedTensor& out);
};

// Returns null if the address is the host's.
inline const DeviceKernels* kernels_for(const void* address) {
  const Device* device = device_of(address);
  return device != nullptr ? device->kernels : nullptr;
}

struct DeviceProperties {
  std::string name;
  std::string uuid;
  int capability = 0;  // 80 stands for compute capability 8.0.
};

struct BackEnd {
  DeviceRuntime runtime;
  DeviceKernels kernels;
  int (*count_devices)();
  DeviceProperties (*describe)(int index);
  int64_t (*free_memory)();  // This asks the thread's current device.
};

// The back end calls this when the GPU is full or a call fails. It must throw.
using DeviceFailure = void (*)(const char* cause, bool is_full);

// This is the one function that the library exports. It returns null if `size` is not that of its own BackEnd.
extern "C" const BackEnd* tare_cuda_back_end(size_t size, DeviceFailure fail);

}  // namespace tare
