#include <unordered_map>

#include "base/error.h"
#include "base/version.h"
#include "kernels/convert.h"
#include "layouts/modelopt/modelopt.h"
#include "layouts/modelopt/tensors.h"

namespace tare::modelopt {
namespace {

Json producer() { return Json::Object{{"name", "tare"}, {"version", version()}}; }

Json describe(const Format& format) {
  Json entry = Json::Object{{"dynamic", false}, {"num_bits", format.element.bits}, {"type", "float"}};
  if (format.block > 0) entry.set("group_size", format.block);
  return entry;
}

// vLLM and SGLang read this, and TensorRT-LLM the other file.
Json flat_config(const Plan& plan) {
  const Scheme& scheme = *plan.recipe.scheme;
  const Json group = Json::Object{{"input_activations", describe(scheme.inputs)},
                                  {"weights", describe(scheme.weights)},
                                  {"targets", Json::Array{"Linear"}}};
  Json config = Json::Object{
      {"config_groups", Json::Object{{"group_0", group}}}, {"ignore", plan.excluded}, {"quant_algo", scheme.name}};
  if (scheme.weights.block > 0) config.set("group_size", scheme.weights.block);
  if (plan.recipe.cache != nullptr) config.set("kv_cache_scheme", describe(plan.recipe.cache->format));
  config.set("producer", producer());
  config.set("quant_method", "modelopt");
  return config;
}

void write_scalar(const TensorInfo& tensor, float value, ShardWriter& writer) {
  writer.write(tensor.name, 0, std::as_bytes(std::span(&value, 1)));
}

// A band of one byte per entry. If it is to be turned, it is the whole matrix or a whole expert.
void write_bytes(const TensorInfo& tensor, const LayerResult::Band& band, const Buffer& entries, bool turn,
                 ShardWriter& writer) {
  const int64_t rows = band.codes->rows;
  const int64_t cols = std::ssize(entries.bytes()) / rows;
  Buffer turned;
  if (turn) {
    expect(rows == tensor.shape.back());
    transpose(entries.bytes().data(), rows, cols, 1, turned.resize(rows * cols).data());
  }
  writer.write(tensor.name, band.first_row * cols, (turn ? turned : entries).bytes());
}

void write_band(const LayerResult::Band& band, ShardWriter& writer) {
  const QuantizedTensor& codes = *band.codes;
  const LinearTensors tensors = linear_tensors(*band.matrix, codes.format);
  write_bytes(tensors.codes, band, codes.codes, band.matrix->transposed, writer);
  if (tensors.block_scales) write_bytes(*tensors.block_scales, band, codes.scales, band.matrix->stacked > 0, writer);
  if (band.first_row == 0) write_scalar(tensors.tensor_scale, codes.tensor_scale, writer);
}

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

class ModelOptLayout final : public Layout {
 public:
  std::string_view name() const override { return "modelopt"; }

  std::vector<std::string> engines(const Plan& plan) const override {
    // vLLM's experts in this layout have no biases, and nothing shows that SGLang's do.
    if (plan.quantizes_biased_experts) return {"TensorRT-LLM"};
    return {"TensorRT-LLM", "vLLM", "SGLang"};
  }

  std::vector<TensorInfo> tensors(const Plan& plan) const override {
    std::vector<TensorInfo> all;
    for (const Decision& decision : plan.decisions) {
      if (decision.scheme == nullptr || !decision.matrix) {
        all.push_back(decision.tensor);
        continue;
      }
      const LinearTensors linear = linear_tensors(*decision.matrix, decision.scheme->weights);
      all.push_back(linear.codes);
      if (linear.block_scales) all.push_back(*linear.block_scales);
      all.push_back(linear.tensor_scale);
      all.push_back(input_scale(*decision.matrix));
    }
    for (const CacheSpec& cache : plan.caches) all.insert(all.end(), {key_scale(cache), value_scale(cache)});
    require_distinct_names(all);
    return all;
  }

  void write(const LayerResult& result, ShardWriter& writer) const override {
    for (const LayerResult::Band& band : result.weights) write_band(band, writer);
    for (const auto& [matrix, scale] : result.input_scales) write_scalar(input_scale(*matrix), scale, writer);
    for (const auto& [cache, keys, values] : result.cache_scales) {
      write_scalar(key_scale(*cache), keys, writer);
      write_scalar(value_scale(*cache), values, writer);
    }
    for (const auto& [tensor, offset, bytes] : result.kept) writer.write(tensor->name, offset, bytes);
  }

  std::vector<ConfigFile> config_files(const Plan& plan, Json source_config) const override {
    if (auto* members = source_config.get<Json::Object>()) {
      for (auto& [key, value] : *members) {
        if (key == "text_config" && value.get<Json::Object>() != nullptr) value.erase("quantization_config");
      }
    }
    source_config.set("quantization_config", flat_config(plan));
    const Json own = Json::Object{{"producer", producer()}, {"quantization", quantization(plan)}};
    return {{std::string(kConfigFile), own.dump(4)}, {"config.json", source_config.dump(2) + "\n"}};
  }
};

}  // namespace

const Layout& layout() {
  static const ModelOptLayout kLayout;
  return kLayout;
}

Json quantization(const Plan& plan) {
  const Recipe& recipe = plan.recipe;
  Json entry = Json::Object{{"quant_algo", recipe.scheme->name},
                            {"kv_cache_quant_algo", recipe.cache != nullptr ? Json(recipe.cache->name) : Json()}};
  if (recipe.scheme->weights.block > 0) entry.set("group_size", recipe.scheme->weights.block);
  entry.set("exclude_modules", plan.excluded);
  return entry;
}

}  // namespace tare::modelopt
