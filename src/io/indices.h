// Tensors of integers that index something, such as token ids.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace tare {

constexpr bool is_index(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

inline std::vector<int64_t> widen_indices(DType dtype, std::span<const std::byte> bytes) {
  const auto widen = [&]<class Stored>(Stored /*type*/) {
    std::vector<Stored> stored(bytes.size() / sizeof(Stored));
    std::memcpy(stored.data(), bytes.data(), bytes.size());
    return std::vector<int64_t>(stored.begin(), stored.end());
  };
  return dtype == DType::kI32 ? widen(int32_t{}) : widen(int64_t{});
}

}  // namespace tare
