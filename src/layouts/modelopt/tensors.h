// The names, types and shapes of the modelopt layout, for its writer and its reader.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"
#include "formats/format.h"
#include "formats/weight_source.h"

namespace tare::modelopt {

inline constexpr std::string_view kConfigFile = "hf_quant_config.json";

struct LinearTensors {
  TensorInfo codes;
  std::optional<TensorInfo> block_scales;
  TensorInfo tensor_scale;
};

inline TensorInfo scalar(std::string name) { return {std::move(name), DType::kF32, {}}; }

// Of a transposed linear, vLLM turns `weight` and nothing else, so its block scales are stored upright.
// Those of stacked experts are turned as their codes are.
inline LinearTensors linear_tensors(const MatrixSpec& matrix, const Format& format) {
  MatrixSpec packed = matrix;
  packed.cols = format.code_bytes(matrix.cols);
  const TensorInfo codes{matrix.weight_name(), format.element == kE4M3 ? DType::kF8E4M3 : DType::kU8,
                         packed.stored_shape()};
  const std::string scale = matrix.name("weight_scale");
  if (format.block == 0) return {codes, std::nullopt, scalar(scale)};
  const MatrixSpec blocks{.rows = matrix.rows, .cols = matrix.cols / format.block, .stacked = matrix.stacked};
  return {codes, TensorInfo{scale, DType::kF8E4M3, blocks.stored_shape()}, scalar(scale + "_2")};
}

inline TensorInfo input_scale(const MatrixSpec& matrix) { return scalar(matrix.name("input_scale")); }
inline TensorInfo key_scale(const CacheSpec& cache) { return scalar(cache.keys + ".k_scale"); }
inline TensorInfo value_scale(const CacheSpec& cache) { return scalar(cache.values + ".v_scale"); }

}  // namespace tare::modelopt
