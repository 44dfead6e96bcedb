#include "layouts/released.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/sizes.h"
#include "base/strings.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"

namespace tare {
namespace {

using Tensor = TensorSet::Tensor;

constexpr const char* kGetAgain = "download or export the checkpoint again";
constexpr int64_t kBf16Bytes = 2;

// Shared by all of a checkpoint's decoders, one of which works at a time.
struct Workspace {
  Buffer codes;
  Buffer stored_scales;
  Buffer scales;
  Buffer upright;
};

[[noreturn]] void refuse(const TensorInfo& tensor, const std::string& cause) {
  throw Error({.file = tensor.file, .place = tensor.name, .cause = cause, .remedy = kGetAgain});
}

Tensor take_scales(TensorSet& tensors, const TensorInfo& codes, const std::string& name, const Shape& shape) {
  if (tensors.find(name) == nullptr) refuse(codes, fmt::format("its scales, {}, are missing", name));
  Tensor scales = tensors.take(name);
  if (scales.info.shape == shape) return scales;
  refuse(scales.info,
         fmt::format("its shape is {}, but its weight needs {}", format_shape(scales.info.shape), format_shape(shape)));
}

bool holds_exponents(DType dtype) { return dtype == DType::kU8 || dtype == DType::kF8E8M0; }

// Rows of scales, which are floats or E8M0 exponents.
ConstMatrix read_scales(const Tensor& scales, Range rows, Workspace& memory) {
  const int64_t cols = scales.info.shape.back();
  const int64_t row_bytes = cols * dtype_bytes(scales.info.dtype);
  const std::span<std::byte> stored = memory.stored_scales.resize(rows.count * row_bytes);
  scales.read(rows.first * row_bytes, stored);
  const Matrix values = memory.scales.matrix(rows.count, cols);
  if (holds_exponents(scales.info.dtype)) {
    constexpr int kBias = 127;
    for (size_t i = 0; i < stored.size(); ++i) {
      values.data[i] = std::ldexp(1.0F, std::to_integer<int>(stored[i]) - kBias);
    }
  } else {
    widen_into({scales.info.dtype, stored.data(), rows.count, cols}, values);
  }
  if (!std::isfinite(amax(values))) refuse(scales.info, "it holds a scale that is NaN or infinite");
  return values;
}

std::vector<std::string> names_where(const TensorSet& tensors, const std::function<bool(const TensorInfo&)>& wanted) {
  std::vector<std::string> names;
  for (const TensorInfo& tensor : tensors.tensors()) {
    if (wanted(tensor)) names.push_back(tensor.name);
  }
  return names;
}

void decode_fp8_tiles(const Field& quantization, TensorSet& tensors) {
  const Field sizes = quantization["weight_block_size"];
  if (!sizes.present()) sizes.fail("tare reads this kind of FP8 only in tiles", "use the unquantized model");
  if (sizes.items().size() != 2) sizes.fail_type("two numbers");
  const int64_t tile_rows = sizes.items()[0].count();
  const int64_t tile_cols = sizes.items()[1].count();
  const auto memory = std::make_shared<Workspace>();
  UnitReaders readers;
  for (const std::string& name : names_where(tensors, [](const TensorInfo& t) { return t.dtype == DType::kF8E4M3; })) {
    const Tensor codes = tensors.take(name);
    const Shape& shape = codes.info.shape;
    if (shape.size() != 2 && shape.size() != 3) refuse(codes.info, "it is FP8, but is no matrix or stack of them");
    const int64_t rows = shape[shape.size() - 2];
    const int64_t cols = shape.back();
    Shape tiles = shape;
    tiles[shape.size() - 2] = divide_up(rows, tile_rows);
    tiles.back() = divide_up(cols, tile_cols);
    const Tensor scales = take_scales(tensors, codes.info, name + "_scale_inv", tiles);  // A multiplier all the same.
    if (!is_plain_float(scales.info.dtype) && !holds_exponents(scales.info.dtype)) {
      refuse(scales.info, "it is of no type for scales");
    }
    if (name.ends_with(".weight")) {
      const std::string input_scale = name.substr(0, name.rfind('.')) + ".input_scale";
      if (tensors.find(input_scale) != nullptr) tensors.take(input_scale);
    }

    // A band of tiles, or a whole expert where a stack's last tiles are partial.
    const int64_t unit_rows = shape.size() == 2 || rows % tile_rows == 0 ? std::min(tile_rows, rows) : rows;
    const auto produce = [=, read = codes.read](int64_t unit, std::span<std::byte> out) {
      const int64_t count = std::ssize(out) / kBf16Bytes / cols;
      const int64_t bands = divide_up(unit_rows, tile_rows);
      read(unit * unit_rows * cols, memory->codes.resize(count * cols));
      decode_tiles({kE4M3, memory->codes.bytes().data(), count, cols, tile_rows, tile_cols},
                   read_scales(scales, {unit * bands, bands}, *memory), DType::kBf16, out.data());
    };
    const TensorInfo decoded{name, DType::kBf16, shape, codes.info.file};
    tensors.add(decoded, readers.make(decoded.bytes(), unit_rows * cols * kBf16Bytes, produce));
  }
}

// NAME_blocks is [experts, outputs, inputs / 32, 16 bytes]. Unquantized, NAME is [experts, inputs, outputs].
void decode_mxfp4_stacks(TensorSet& tensors) {
  constexpr std::string_view kEnding = "_blocks";
  constexpr int64_t kBlock = 32;
  const auto memory = std::make_shared<Workspace>();
  UnitReaders readers;
  for (const std::string& name : names_where(tensors, [&](const TensorInfo& t) { return t.name.ends_with(kEnding); })) {
    const Tensor codes = tensors.take(name);
    const Shape& shape = codes.info.shape;
    if (codes.info.dtype != DType::kU8 || shape.size() != 4 || shape[3] != kBlock / 2) {
      refuse(codes.info, "it is not U8 [experts, outputs, blocks, 16], as MXFP4 is stored");
    }
    const std::string stem = name.substr(0, name.size() - kEnding.size());
    const Tensor scales = take_scales(tensors, codes.info, stem + "_scales", {shape[0], shape[1], shape[2]});
    if (!holds_exponents(scales.info.dtype)) refuse(scales.info, "it is of no type for MXFP4's scales");
    const int64_t rows = shape[1];
    const int64_t cols = shape[2] * kBlock;
    const auto produce = [=, read = codes.read](int64_t expert, std::span<std::byte> out) {
      read(expert * rows * cols / 2, memory->codes.resize(rows * cols / 2));
      std::byte* upright = memory->upright.resize(std::ssize(out)).data();
      decode_tiles({kE2M1, memory->codes.bytes().data(), rows, cols, 1, kBlock},
                   read_scales(scales, {expert * rows, rows}, *memory), DType::kBf16, upright);
      transpose(upright, rows, cols, kBf16Bytes, out.data());
    };
    const TensorInfo decoded{stem, DType::kBf16, {shape[0], cols, rows}, codes.info.file};
    tensors.add(decoded, readers.make(decoded.bytes(), rows * cols * kBf16Bytes, produce));
  }
}

}  // namespace

bool decode_released(const Field& quantization, TensorSet& tensors) {
  const std::string method = lower_case(quantization["quant_method"].string_or(""));
  if (method == "fp8") decode_fp8_tiles(quantization, tensors);
  if (method == "mxfp4") decode_mxfp4_stacks(tensors);
  return method == "fp8" || method == "mxfp4";
}

}  // namespace tare
