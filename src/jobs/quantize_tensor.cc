// quantize_tensor() of the API: rounds one matrix, without a model or data.
#include <fmt/format.h>

#include <cmath>

#include "base/strings.h"
#include "formats/ggml.h"
#include "formats/presets.h"
#include "kernels/convert.h"
#include "methods/method.h"
#include "methods/scale_search.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "plan/recipe.h"
#include "tare/tensor.h"

namespace tare {
namespace {

Scheme choose_scheme(const TensorOptions& options, int64_t cols) {
  const Scheme* named = find_preset(options.algo);
  if (named == nullptr) refuse_choice("--algo", options.algo, preset_names());
  if (is_ggml(*named)) {
    throw Error({.place = "--algo",
                 .cause = fmt::format("{} is for a GGUF file, and not for a lone tensor", named->name),
                 .remedy = "choose NVFP4, W8A16, or W4A16"});
  }
  if (named->smoothing != Smoothing::kNone) {
    throw Error({.place = "--algo",
                 .cause = fmt::format("{} smooths a model's activations, which a lone tensor lacks", named->name),
                 .remedy = "choose NVFP4, W8A16, or W4A16"});
  }
  Scheme scheme = *named;
  if (is_coarse_integer(scheme.weights)) scheme.weights.block = group_size_for(cols).value_or(kWholeRow);
  if (options.group_size != 0) set_group_size(scheme, options.group_size, {.place = "--group-size"});
  return scheme;
}

Method choose_method(const std::string& name, const Scheme& scheme) {
  if (name.empty() || names_best(name)) return best_method(scheme, false);
  const Method* method = find_method(name);
  if (method != nullptr && !method->needs_data()) return *method;
  throw Error({.place = "--method",
               .cause = fmt::format("\"{}\" is not a method for a lone tensor", name),
               .remedy = "choose one of best, max, mse"});
}

FloatRows checked_rows(std::span<const float> weights, int64_t cols, const Format& format) {
  if (weights.empty() || cols <= 0 || std::ssize(weights) % cols != 0) {
    throw Error({.place = "weights",
                 .cause = fmt::format("{} values in rows of {} make no matrix", weights.size(), cols),
                 .remedy = "give one or more whole rows"});
  }
  // Rows of 4-bit codes are whole bytes, and only tiles may be partial.
  const int64_t multiple = format.block > 0 && format.block_rows == 1 ? format.block : 8 / format.element.storage_bits;
  if (cols % multiple != 0) {
    throw Error({.place = "weights",
                 .cause = fmt::format("its {} columns are no multiple of {}", cols, multiple),
                 .remedy = "pad the rows with zeros, or choose another scheme or group size"});
  }
  return as_rows(weights.data(), std::ssize(weights) / cols, cols);
}

std::vector<uint8_t> one_code_per_byte(const QuantizedTensor& tensor) {
  const int bits = tensor.format.element.storage_bits;
  const std::span<const std::byte> packed = tensor.codes.bytes();
  std::vector<uint8_t> codes(tensor.rows * tensor.cols);
  for (size_t i = 0; i < codes.size(); ++i) {
    codes[i] = (std::to_integer<unsigned>(packed[i * bits / 8]) >> (i * bits % 8)) & ((1U << bits) - 1);
  }
  return codes;
}

TensorResult unpack(const QuantizedTensor& tensor) {
  const Format& format = tensor.format;
  TensorResult result{.element = std::string(format.element.name),
                      .codes = one_code_per_byte(tensor),
                      .block_rows = format.block == 0 ? tensor.rows : format.block_rows,
                      .block_cols = format.block_cols(tensor.cols),
                      .scales = {1},
                      .tensor_scale = static_cast<float>(tensor.tensor_scale)};
  if (format.block != 0) widen_scales(format.scale, tensor.scales.bytes(), result.scales);
  Buffer memory;
  const auto* values = reinterpret_cast<const float*>(decode(tensor, result.tensor_scale, DType::kF32, memory).data);
  result.values.assign(values, values + result.codes.size());
  return result;
}

}  // namespace

TensorResult quantize_tensor(std::span<const float> weights, int64_t cols, const TensorOptions& options) {
  const Resources resources({.threads = options.threads});
  const Scheme scheme = choose_scheme(options, cols);
  const Method method = choose_method(options.method, scheme);
  const FloatRows rows = checked_rows(weights, cols, scheme.weights);
  const GroupMember whole{.amax = amax(rows), .for_each_band = [&](const auto& visit) { visit(rows); }};
  if (!std::isfinite(whole.amax)) {
    throw Error({.place = "weights", .cause = "a value is infinite or NaN as an F32", .remedy = "give finite values"});
  }
  QuantizedTensor tensor;
  encode(rows, (method.searches ? round_by_least_error : round_by_max)({whole}, scheme.weights).front(), tensor);
  return unpack(tensor);
}

}  // namespace tare
