#include "layouts/writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/lists.h"
#include "kernels/convert.h"
#include "kernels/rounding.h"
#include "layouts/part.h"

namespace tare {
namespace {

// transformers alone reads this key, as the name of the weights' file, and stops with its value if that is none.
constexpr const char* kWeightsKey = "transformers_weights";
constexpr const char* kRefusal =
    "none, since transformers would misread these quantized weights; `tare inspect` names the engines that run them";

// The source may hold scales that its config does not explain, under the names that the new ones take.
void require_distinct_names(const std::vector<TensorInfo>& tensors) {
  std::unordered_map<std::string_view, const TensorInfo*> copied;
  for (const TensorInfo& tensor : tensors) {
    if (!tensor.file.empty()) copied.emplace(tensor.name, &tensor);
  }
  for (const TensorInfo& tensor : tensors) {
    if (!tensor.file.empty() || !copied.contains(tensor.name)) continue;
    throw Error({.file = copied.at(tensor.name)->file,
                 .place = tensor.name,
                 .cause = "it is a scale from an earlier quantization, which config.json does not describe",
                 .remedy = "use the unquantized model, or remove this tensor"});
  }
}

void clear_quantization(Json& config, bool as_f16) {
  auto* members = config.get_ptr<JsonObject*>();
  if (members == nullptr) return;
  config.erase("quantization_config");
  config.erase("compression_config");
  for (auto& [key, value] : *members) {
    if (key == "text_config") clear_quantization(value, as_f16);
    if (as_f16 && (key == "dtype" || key == "torch_dtype")) value = "float16";
  }
}

}  // namespace

std::vector<Part> written_parts(const Layout& layout, const Plan& plan, const MatrixSpec& matrix) {
  const Treatment& treatment = *plan.treatment_of(matrix);
  std::vector<Part> parts = layout.parts({matrix, *treatment.scheme, plan.float_type, treatment.pre_scaled});
  std::erase_if(parts, [](const Part& part) { return part.optional; });
  std::ranges::stable_partition(parts, &Part::leads);
  return parts;
}

std::vector<TensorInfo> output_tensors(const Layout& layout, const Plan& plan) {
  std::vector<TensorInfo> all;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr || !decision.matrix) {
      all.push_back(decision.tensor);
    } else {
      append(all, mapped(written_parts(layout, plan, *decision.matrix), &Part::tensor));
    }
  }
  for (const CacheSpec& cache : plan.caches) append(all, layout.cache_scales(cache, plan.float_type));
  require_distinct_names(all);
  return all;
}

std::vector<ConfigFile> config_files(const Layout& layout, const Plan& plan, Json source_config) {
  clear_quantization(source_config, layout.kept_type(DType::kF32) == DType::kF16);
  if (Json entry = layout.config_entry(plan); !entry.is_null()) {
    source_config["quantization_config"] = std::move(entry);
  }
  // DeepSeek-V4's engines go by this key, whose default is FP4, and tare writes no FP4 experts in that layout.
  if (&layout == &fp8_layout() && source_config.value("model_type", Json()) == Json("deepseek_v4"))
    source_config["expert_dtype"] = "fp8";
  if (plan.safeguards.invalid_weights_name) source_config[kWeightsKey] = kRefusal;
  std::vector<ConfigFile> files = layout.own_files(plan);
  files.push_back({"config.json", dump_json(source_config, 2) + "\n"});
  return files;
}

int64_t writing_memory(const Layout& layout, const Plan& plan) {
  int64_t most = 0;
  Shape previous;
  for (const Decision& decision : plan.decisions) {
    if (decision.scheme == nullptr || !decision.matrix || decision.tensor.shape == previous) continue;
    previous = decision.tensor.shape;
    int64_t bytes = 0;
    for (const Part& part : written_parts(layout, plan, *decision.matrix)) {
      bytes += part.packing.transposed ? 2 * part.tensor.bytes() : 0;
    }
    most = std::max(most, bytes / std::max<int64_t>(decision.matrix->stacked, 1));
  }
  return most;
}

void LayoutWriter::write_grid(const Part& part, const LayerResult::Band& band, std::span<const std::byte> held,
                              int held_bits) {
  const MatrixSpec& matrix = *band.matrix;
  const Format& format = band.codes->format;
  const Grid whole = grid_of(part, format, matrix.expert_rows(), matrix.cols);
  const Grid grid = grid_of(part, format, band.codes->rows, matrix.cols);
  const int64_t start = band.first_row / matrix.expert_rows() * whole.bytes();
  const int64_t first = grid_of(part, format, band.first_row % matrix.expert_rows(), matrix.cols).bytes();
  if (part.packing.transposed) {
    std::byte* untransposed = untransposed_.at(static_cast<size_t>(part.content)).resize(whole.bytes()).data();
    pack(held, held_bits, part.packing, grid, untransposed + first);
    if (first + grid.bytes() < whole.bytes()) return;
    transpose(untransposed, whole.word_rows, whole.word_cols, whole.word_bytes, words_.resize(whole.bytes()).data());
    shards_.write(part.tensor.name, start, words_.bytes());
  } else if (is_stored_as_held(part.packing, grid, held_bits)) {
    shards_.write(part.tensor.name, start + first, held);
  } else {
    pack(held, held_bits, part.packing, grid, words_.resize(grid.bytes()).data());
    shards_.write(part.tensor.name, start + first, words_.bytes());
  }
}

void LayoutWriter::write_floats(const Part& part, const std::vector<double>& values) {
  const DType dtype = part.tensor.dtype;
  const std::vector<float> floats = mapped(values, [&](double value) {
    const double stored = part.reciprocal ? 1 / value : value;
    return static_cast<float>(dtype == DType::kF16 ? std::max(stored, 0x1p-24) : stored);
  });
  const FloatRows stored = convert(as_rows(floats.data(), 1, std::ssize(floats)), dtype, words_);
  if (!std::isfinite(amax(stored))) {
    throw Error({.place = part.tensor.name,
                 .cause = fmt::format("this scale is too large for {}", dtype_name(dtype)),
                 .remedy = kOtherLayout});
  }
  shards_.write(part.tensor.name, 0, stored.bytes());
}

void LayoutWriter::write_band(const LayerResult::Band& band) {
  const QuantizedTensor& codes = *band.codes;
  const Format& format = codes.format;
  for (const Part& part : written_parts(layout_, plan_, *band.matrix)) {
    const DType dtype = part.tensor.dtype;
    if (part.content == Content::kCodes && is_plain_float(dtype)) {
      write_grid(part, band, decode(codes, static_cast<float>(codes.tensor_scale), dtype, spare_).bytes(),
                 dtype_bits(dtype));
    } else if (part.content == Content::kCodes) {
      write_grid(part, band, codes.codes.bytes(), format.element.storage_bits);
    } else if (part.content == Content::kScales) {
      write_grid(part, band, codes.scales.bytes(), dtype_bits(format.scale));
    } else if (part.content == Content::kZeros) {
      if (!format.zero_point) std::ranges::fill(spare_.resize(codes.block_count()), std::byte{0});
      write_grid(part, band, (format.zero_point ? codes.zeros : spare_).bytes(), 8);
    } else if (band.first_row > 0) {
      continue;
    } else if (part.content == Content::kTensorScale) {
      write_floats(part, {codes.tensor_scale});
    } else if (part.content == Content::kShape) {
      const std::array<int64_t, 2> shape{band.matrix->rows, codes.cols};
      shards_.write(part.tensor.name, 0, std::as_bytes(std::span(shape)));
    } else if (part.content == Content::kGroups) {
      std::vector<int32_t> groups = codes.groups;
      for (auto col = std::ssize(groups); col < codes.cols; ++col) {
        groups.push_back(static_cast<int32_t>(col / format.block_cols(codes.cols)));
      }
      shards_.write(part.tensor.name, 0, std::as_bytes(std::span(groups)));
    }
  }
}

void LayoutWriter::write_scales(const LayerResult::Scales& scales) {
  const LinearScales& values = scales.values;
  for (const Part& part : written_parts(layout_, plan_, *scales.matrix)) {
    if (part.content == Content::kInputScale) write_floats(part, {values.input});
    if (part.content == Content::kWeightPeak) {
      write_floats(part, {values.weight_peak > 0 ? values.weight_peak / kE4M3.largest : 1});
    }
    if (part.content != Content::kPreScale) continue;
    std::vector<double> factors(values.pre_quant_scale.begin(), values.pre_quant_scale.end());
    factors.resize(scales.matrix->cols, 1);
    write_floats(part, factors);
  }
}

void LayoutWriter::write(const LayerResult& result) {
  for (const LayerResult::Band& band : result.weights) write_band(band);
  for (const LayerResult::Scales& scales : result.linear_scales) write_scales(scales);
  for (const auto& [cache, keys, values] : result.cache_scales) {
    const std::array<TensorInfo, 2> tensors = layout_.cache_scales(*cache, plan_.float_type);
    write_floats({Content::kInputScale, tensors[0]}, {keys});
    write_floats({Content::kInputScale, tensors[1]}, {values});
  }
  for (const auto& [tensor, offset, bytes] : result.kept) shards_.write(tensor->name, offset, bytes);
}

}  // namespace tare
