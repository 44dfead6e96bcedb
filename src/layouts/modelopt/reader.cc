#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/strings.h"
#include "io/model_files.h"
#include "kernels/rounding.h"
#include "layouts/modelopt/modelopt.h"
#include "layouts/modelopt/tensors.h"
#include "layouts/plain.h"
#include "plan/quant_config.h"

namespace tare::modelopt {
namespace {

constexpr const char* kExportAgain = "quantize the source model again";

struct Settings {
  const Scheme* scheme = nullptr;
  const CacheScheme* cache = nullptr;

  bool operator==(const Settings&) const = default;
};

Settings read_settings(const Field& entry) { return {read_scheme(entry), read_cache_scheme(entry)}; }

Field quantization_entry(const Path& folder, const Field& config) {
  if (!path_exists(folder / kConfigFile)) return config["quantization_config"];
  return Field::read(file_in_model(folder, kConfigFile))["quantization"];
}

Settings read_settings(const Path& folder, const Field& config) {
  const Field flat = config["quantization_config"];
  const Settings settings = read_settings(quantization_entry(folder, config));
  if (flat.present() && read_settings(flat) != settings) {
    flat.fail(fmt::format("it names other formats than {} does, and engines differ in which they follow", kConfigFile),
              "correct whichever is wrong");
  }
  return settings;
}

// E4M3's NaN is 0x7F, and the codes above it have the sign bit, which the GPU's block scales lack.
void require_usable_block_scales(const TensorInfo& tensor, std::span<const std::byte> codes) {
  if (std::ranges::max(codes) < std::byte{0x7F}) return;
  throw Error({.file = tensor.file,
               .place = tensor.name,
               .cause = "it holds a scale that is NaN or negative",
               .remedy = kExportAgain});
}

class ModelOptSource final : public PlainSource {
 public:
  ModelOptSource(TensorSet stored, const Settings& settings, const Inventory& inventory, DType float_type)
      : PlainSource(std::move(stored)), settings_(settings) {
    for (const Site& site : inventory.sites) {
      for (const MatrixSpec& matrix : site.linears) {
        // The tensors are trusted over the list of exclusions, which may leave out what no engine quantizes.
        const TensorInfo* weight = shards().find(matrix.weight_name());
        if (weight == nullptr || is_plain_float(weight->dtype) || settings.scheme == nullptr) continue;
        add_linear(matrix, {weight->name, float_type, matrix.stored_shape(), weight->file});
      }
    }
    if (settings.cache != nullptr) {
      for (const CacheSpec& cache : inventory.caches) add_cache(cache);
    }
    for (const TensorInfo& tensor : shards().tensors()) {
      if (!scale_names_.contains(tensor.name)) tensors_.push_back(*ModelOptSource::find(tensor.name));
    }
  }

  const std::vector<TensorInfo>& tensors() const override { return tensors_; }

  const TensorInfo* find(const std::string& name) const override {
    const auto linear = linears_.find(name);
    return linear != linears_.end() ? &linear->second.as_floats : shards().find(name);
  }

  bool is_quantized(const MatrixSpec& matrix) const override { return linears_.contains(matrix.weight_name()); }

  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override {
    if (!is_quantized(matrix)) return PlainSource::read_rows(matrix, rows, buffer);
    QuantizedTensor codes;
    read_codes(matrix, rows, codes);
    return decode(codes, codes.tensor_scale, find(matrix.weight_name())->dtype, buffer);
  }

  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes) const override {
    codes.reshape(settings_.scheme->weights, rows.count, matrix.cols);
    codes.tensor_scale = linears_.at(matrix.weight_name()).tensor_scale;
    const LinearTensors tensors = linear_tensors(matrix, codes.format);
    read_stored_rows(tensors.codes.name, matrix.transposed, rows, codes.codes);
    if (!tensors.block_scales) return;
    read_stored_rows(tensors.block_scales->name, matrix.stacked > 0, rows, codes.scales);
    require_usable_block_scales(*shards().find(tensors.block_scales->name), codes.scales.bytes());
  }

  std::optional<StaticRounding> input_rounding(const MatrixSpec& matrix) const override {
    if (!is_quantized(matrix)) return std::nullopt;
    return StaticRounding{settings_.scheme->inputs, linears_.at(matrix.weight_name()).input_scale};
  }

  std::optional<CacheRounding> cache_rounding(const CacheSpec& cache) const override {
    if (settings_.cache == nullptr) return std::nullopt;
    return caches_.at(cache.keys);
  }

 private:
  struct QuantizedLinear {
    TensorInfo as_floats;
    float tensor_scale;
    float input_scale;
  };

  void require(const TensorInfo& wanted) const {
    const TensorInfo* stored = shards().find(wanted.name);
    if (stored == nullptr) {
      throw Error(
          {.file = shards().folder(), .place = wanted.name, .cause = "this scale is missing", .remedy = kExportAgain});
    }
    const bool same_shape =
        stored->shape == wanted.shape || (wanted.shape.empty() && element_count(stored->shape) == 1);
    if (stored->dtype == wanted.dtype && same_shape) return;
    throw Error(
        {.file = stored->file,
         .place = stored->name,
         .cause = fmt::format("it is {} {}, but engines expect {} {}", dtype_name(stored->dtype),
                              format_shape(stored->shape), dtype_name(wanted.dtype), format_shape(wanted.shape)),
         .remedy = kExportAgain});
  }

  float read_scale(const TensorInfo& wanted) {
    require(wanted);
    scale_names_.insert(wanted.name);
    float scale = 1;
    if (shards().has_data()) shards().read(wanted.name, 0, std::as_writable_bytes(std::span(&scale, 1)));
    if (std::isfinite(scale) && scale > 0) return scale;
    throw Error({.file = shards().find(wanted.name)->file,
                 .place = wanted.name,
                 .cause = fmt::format("it is {}, but a scale must be finite and positive", scale),
                 .remedy = kExportAgain});
  }

  void add_linear(const MatrixSpec& matrix, const TensorInfo& as_floats) {
    const Format& format = settings_.scheme->weights;
    if (format.block > 0 && matrix.cols % format.block != 0) {
      throw Error({.file = as_floats.file,
                   .place = as_floats.name,
                   .cause = fmt::format("its {} inputs do not divide into blocks of {}", matrix.cols, format.block),
                   .remedy = kExportAgain});
    }
    const LinearTensors tensors = linear_tensors(matrix, format);
    require(tensors.codes);
    if (tensors.block_scales) {
      require(*tensors.block_scales);
      scale_names_.insert(tensors.block_scales->name);
    }
    linears_.emplace(as_floats.name,
                     QuantizedLinear{as_floats, read_scale(tensors.tensor_scale), read_scale(input_scale(matrix))});
  }

  // A cache with neither scale runs at 1.
  void add_cache(const CacheSpec& cache) {
    CacheRounding rounding{{settings_.cache->format}, {settings_.cache->format}};
    if (shards().find(key_scale(cache).name) != nullptr || shards().find(value_scale(cache).name) != nullptr) {
      rounding.keys.scale = read_scale(key_scale(cache));
      rounding.values.scale = read_scale(value_scale(cache));
    }
    caches_.emplace(cache.keys, rounding);
  }

  Settings settings_;
  std::vector<TensorInfo> tensors_;
  std::unordered_map<std::string, QuantizedLinear> linears_;  // By the weight's name.
  std::unordered_map<std::string, CacheRounding> caches_;
  std::unordered_set<std::string> scale_names_;
};

}  // namespace

bool is_used_by(const Path& folder, const Field& config) {
  const Field flat = config["quantization_config"];
  if (flat["quant_method"].present()) return lower_case(flat["quant_method"].string()).starts_with("modelopt");
  return flat["quant_algo"].exists() || path_exists(folder / kConfigFile);
}

std::vector<std::string> exclusions(const Path& folder, const Field& config) {
  return read_exclusions(quantization_entry(folder, config));
}

std::unique_ptr<WeightSource> open(TensorSet shards, const Field& config, const Inventory& inventory,
                                   DType float_type) {
  const Settings settings = read_settings(shards.folder(), config);
  return std::make_unique<ModelOptSource>(std::move(shards), settings, inventory, float_type);
}

}  // namespace tare::modelopt
