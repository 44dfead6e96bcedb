#include "pipeline/adapters/adapter.h"

#include <fmt/format.h>

#include <array>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/lists.h"
#include "io/file_kinds.h"
#include "io/shard_reader.h"
#include "pipeline/resume/own_files.h"

namespace tare {
namespace {

constexpr const char* kMerge = "merge it into the source (PEFT's merge_and_unload), and quantize that";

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
  if (config["peft_type"].string() != "LORA") config["peft_type"].fail("tare rewrites only LORA", kMerge);
  // DoRA divides by the norms of the weights' rows, which smoothing changes.
  for (const char* variant : {"use_dora", "use_qalora"}) {
    if (config[variant].boolean_or(false)) config[variant].fail("tare rewrites only plain LoRA", kMerge);
  }
  constexpr auto kPlainStarts = std::to_array<std::string_view>({"gaussian", "eva", "orthogonal"});
  if (const Field start = config["init_lora_weights"];
      start.json().is_string() && !contains(kPlainStarts, start.string()))
    start.fail("such an adapter belongs to changed weights, and not to the source's", kMerge);
  return config;
}

void require_whole(const std::string& module, const Adapter::Pair& pair, const Path& file) {
  const auto& [down, up, bias] = pair;
  const auto is_floats = [](const TensorInfo* tensor) { return tensor != nullptr && is_plain_float(tensor->dtype); };
  if (is_floats(down) && is_floats(up) && down->shape.size() >= 2 && up->shape.size() >= 2 && down->bytes() > 0 &&
      down->shape[0] == up->shape[1] && (bias == nullptr || (is_floats(bias) && bias->shape == Shape{up->shape[0]}))) {
    return;
  }
  throw Error({.file = file,
               .place = module,
               .cause = "its lora_A and lora_B are not floats of one rank",
               .remedy = "save the adapter again, after gathering any shards of its training"});
}

}  // namespace

Adapter::Adapter(const Path& folder) : config(read_adapter_config(folder)), tensors(folder) {
  const Path file = folder / kAdapterWeightsFile;
  for (TensorSet::Tensor& tensor : read_shard(file)) tensors.add(std::move(tensor.info), std::move(tensor.read));
  constexpr std::array kEndings{std::pair{std::string_view(".lora_A.weight"), &Pair::down},
                                std::pair{std::string_view(".lora_B.weight"), &Pair::up},
                                std::pair{std::string_view(".lora_B.bias"), &Pair::bias}};
  for (const TensorInfo& tensor : tensors.tensors()) {
    const auto part = std::ranges::find_if(kEndings, [&](const auto& row) { return tensor.name.ends_with(row.first); });
    if (part == kEndings.end()) {
      others.push_back(&tensor);
    } else {
      pairs[tensor.name.substr(0, tensor.name.size() - part->first.size())].*part->second = &tensor;
    }
  }
  for (const auto& [module, pair] : pairs) require_whole(module, pair, file);
  if (pairs.empty())
    throw Error({.file = file, .cause = "it has no lora_A.weight", .remedy = "save the adapter with save_pretrained"});
}

}  // namespace tare
