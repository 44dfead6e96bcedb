#include "pipeline/adapters/adapter.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/lists.h"
#include "base/strings.h"
#include "formats/weight_source.h"
#include "io/file_kinds.h"
#include "io/shard_reader.h"
#include "kernels/convert.h"
#include "pipeline/resume/own_files.h"

namespace tare {
namespace {

Field read_adapter_config(const Path& folder) {
  for (const char* name : {kAdapterConfigFile, kAdapterWeightsFile}) {
    if (is_file(folder / name)) continue;
    throw Error({.file = folder,
                 .cause = is_folder(folder) ? fmt::format("it has no {}", name) : "it is not a folder",
                 .remedy = "give the folder that PEFT's save_pretrained wrote, with safe_serialization=True"});
  }
  if (find_own_files(folder).contains(kAdapterWeightsFile)) {
    throw Error({.file = folder,
                 .cause = "tare has already rewritten this adapter",
                 .remedy = "give the adapter as it was trained"});
  }
  const Field config = Field::read(folder / kAdapterConfigFile);
  if (config["peft_type"].string() != "LORA") config["peft_type"].fail("tare reads only LORA", kMergeFirst);
  for (const char* variant : {"use_qalora", "use_bdlora", "arrow_config", "alora_invocation_tokens",
                              "layer_replication", "target_parameters", "trainable_token_indices"}) {
    const std::string value = dump_json(config[variant].json());
    if (config[variant].present() && value != "false" && value != "[]")
      config[variant].fail("tare does not read this variant of LoRA", kMergeFirst);
  }
  constexpr auto kPlainStarts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});
  if (const Field start = config["init_lora_weights"];
      start.json().is_string() && !contains(kPlainStarts, start.string()))
    start.fail("such an adapter belongs to changed weights, and not to the source's", kMergeFirst);
  return config;
}

void require_whole(const std::string& module, const Adapter::Pair& pair, const Path& file) {
  const auto& [down, up, bias, magnitudes, is_of_embedding] = pair;
  const auto is_floats = [](const TensorInfo* tensor) { return tensor != nullptr && is_plain_float(tensor->dtype); };
  const auto is_per_output = [&](const TensorInfo* tensor) {
    return tensor == nullptr || (is_floats(tensor) && tensor->shape == Shape{up->shape[0]});
  };
  if (is_floats(down) && is_floats(up) && down->shape.size() >= 2 && up->shape.size() >= 2 && down->bytes() > 0 &&
      down->shape[0] == up->shape[1] && is_per_output(bias) && is_per_output(magnitudes)) {
    return;
  }
  throw Error({.file = file,
               .place = module,
               .cause = "its lora_A and lora_B are not floats of one rank",
               .remedy = "save the adapter again, after gathering any shards of its training"});
}

}  // namespace

std::string without_wrappers(std::string_view name) {
  constexpr auto kWrappers = std::to_array<std::string_view>(
      {"base_model", "base_layer", "model", "language_model", "transformer", "backbone"});
  std::string rest;
  for (const std::string_view part : split(name, '.')) {
    if (!contains(kWrappers, part)) rest += fmt::format("{}{}", rest.empty() ? "" : ".", part);
  }
  return rest;
}

Matrix Adapter::read_floats(const TensorInfo& tensor, Buffer& buffer) const {
  const int64_t count = element_count(tensor.shape);
  const std::span<std::byte> bytes = buffer.resize(count * int64_t{sizeof(float)});
  tensors.read(tensor.name, 0, bytes.first(tensor.bytes()));
  const Matrix values = widen_in_place({tensor.dtype, bytes.data(), tensor.shape[0], count / tensor.shape[0]}, buffer);
  if (!std::isfinite(amax(values))) refuse_non_finite(tensor);
  return values;
}

Adapter::Adapter(const Path& folder) : config(read_adapter_config(folder)), tensors(folder) {
  const Path file = folder / kAdapterWeightsFile;
  for (TensorSet::Tensor& tensor : read_shard(file)) tensors.add(std::move(tensor.info), std::move(tensor.read));
  constexpr std::array kEndings{std::pair{std::string_view(".lora_A.weight"), &Pair::down},
                                std::pair{std::string_view(".lora_B.weight"), &Pair::up},
                                std::pair{std::string_view(".lora_B.bias"), &Pair::bias},
                                std::pair{std::string_view(".lora_embedding_A"), &Pair::down},
                                std::pair{std::string_view(".lora_embedding_B"), &Pair::up},
                                std::pair{std::string_view(".lora_magnitude_vector"), &Pair::magnitudes}};
  for (const TensorInfo& tensor : tensors.tensors()) {
    const auto part = std::ranges::find_if(kEndings, [&](const auto& row) { return tensor.name.ends_with(row.first); });
    if (part == kEndings.end()) {
      others.push_back(&tensor);
    } else {
      Pair& pair = pairs[tensor.name.substr(0, tensor.name.size() - part->first.size())];
      pair.*part->second = &tensor;
      pair.is_of_embedding |= part->first.starts_with(".lora_embedding");
    }
  }
  for (const auto& [module, pair] : pairs) require_whole(module, pair, file);
  if (pairs.empty())
    throw Error({.file = file, .cause = "it has no lora_A.weight", .remedy = "save the adapter with save_pretrained"});
}

}  // namespace tare
