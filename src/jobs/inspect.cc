// `tare inspect`: tells what a folder, a repository or a lone file is, from headers and configs alone.
#include <set>

#include "audit/checks.h"
#include "base/strings.h"
#include "hub/hub.h"
#include "io/pasted_json.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"
#include "layouts/gguf/reader.h"
#include "model/family.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "plan/recipe.h"
#include "report/inspect_report.h"
#include "report/report_json.h"
#include "tare/tare.h"

namespace tare {
namespace {

void require_memory(const Resources& resources, int64_t tensors) {
  resources.budget.spare_after(fixed_memory(tensor_memory(tensors), {}), "leave the option out");
}

Report inspect_checkpoint(const std::string& path, const Field& config, const TensorSet& tensors, const Gpu* gpu) {
  int64_t faults = 0;
  const Checkpoint checkpoint =
      open_checkpoint(config, tensors, {.unknown = Unknown::kTolerate, .complain = [&](const Problem&) { ++faults; }});
  if (faults > 0) return describe_checkpoint(path, checkpoint, tensors.tensors(), nullptr, faults);
  Claims claims(usage_of(checkpoint), gpu);
  Findings findings;
  findings.attempt([&] { audit_exclusions(checkpoint, {}, claims, findings); });
  return describe_checkpoint(path, checkpoint, tensors.tensors(), &claims, 0);
}

Report inspect_config(const std::string& path, const Field& config, const std::vector<Declaration>& declarations,
                      const Gpu* gpu) {
  std::optional<Checkpoint> imagined;
  std::vector<std::string> warnings;
  try {
    imagined = imagine_checkpoint(
        config, {.separate_experts = !declarations.empty() && !declarations[0].layout->stacks_experts()});
  } catch (const Error& error) {
    if (is_known_family(config)) warnings.push_back(error.problem().place + ": " + error.problem().cause);
  }
  const Checkpoint* implied = imagined ? &*imagined : nullptr;
  return describe_config(path, declarations, implied, {usage_of(declarations, config, implied), gpu}, warnings);
}

// The header of any GGUF file can be described, even if it holds no model that tare runs.
Report inspect_gguf(const std::string& path, const Gpu* gpu, const Resources& resources) {
  const GgufFiles files = read_gguf(path);
  require_memory(resources, std::ssize(files.tensors));
  std::optional<Checkpoint> checkpoint;
  try {
    checkpoint = open_gguf(path, files);
  } catch (const Error& error) {
    if (error.problem().fault != Fault::kInput) throw;
    return describe_gguf(path, files, error.problem());
  }
  return describe_gguf(path, files, *checkpoint, {usage_of(*checkpoint), gpu});
}

Report inspect_index(const std::string& path, const Field& index, const Resources& resources) {
  std::vector<TensorInfo> tensors;
  std::set<std::string> shards;
  for (const auto& [name, shard] : index["weight_map"].members()) {
    tensors.push_back({name});
    shards.insert(shard.string());
  }
  require_memory(resources, std::ssize(tensors));
  return describe_index(path, tensors, std::ssize(shards), index["metadata"]["total_size"].integer_or(-1));
}

Report inspect_shard(const std::string& path, const Resources& resources) {
  std::vector<TensorInfo> tensors;
  for (StoredTensor& tensor : read_header(File::open(path))) tensors.push_back(std::move(tensor.info));
  require_memory(resources, std::ssize(tensors));
  return describe_shard(path, tensors);
}

Report inspect_file(const std::string& path, const Gpu* gpu, const Resources& resources) {
  if (path.ends_with(".safetensors")) return inspect_shard(path, resources);
  require_memory(resources, 0);
  const std::string text = read_pasted_text(path, 256 * kMiB);
  if (looks_like_build_config(text)) return describe_build_config(path, read_build_config(path, {}));
  if (std::ssize(text) <= kMaxReferenceBytes && looks_like_references(text)) {
    return describe_references(path, parse_references(text, path));
  }
  if (is_yaml_recipe(text)) return describe_recipe(path, read_recipe(path, nullptr));
  const Field root = parse_pasted_json(text, path);
  if (root["weight_map"].present()) return inspect_index(path, root, resources);
  std::vector<Declaration> declarations;
  if (std::optional<Declaration> declaration = read_declaration(root)) declarations.push_back(*std::move(declaration));
  if (root["model_type"].present() || root["architectures"].present())
    return inspect_config(path, root, declarations, gpu);
  if (declarations.empty()) {
    throw Error(
        {.file = path,
         .cause = "it is JSON, but of no kind that tare knows",
         .remedy = "give a checkpoint's folder, or its config, quantization config, index or safetensors file"});
  }
  return describe_quant_config(path, declarations[0], {usage_of(declarations, root, nullptr), gpu});
}

}  // namespace

Report inspect(const InspectOptions& options) {
  const Resources resources(options.common);
  const std::string& path = options.path;
  const Gpu* gpu = find_gpu_option(options.gpu);
  if (is_gguf(path)) return inspect_gguf(path, gpu, resources);
  if (const std::optional<Path> file = onnx_file_at(path); file && path_exists(*file)) {
    require_memory(resources, 0);
    return describe_onnx(*file, read_onnx(*file, false));
  }
  if (path_exists(path) && !is_folder(path)) return inspect_file(path, gpu, resources);
  std::vector<std::string> warnings;
  const auto [config, tensors] = outline_model({path, options.revision, options.common.progress, &warnings});
  require_memory(resources, tensors ? std::ssize(tensors->tensors()) : 0);
  Report report = tensors
                      ? inspect_checkpoint(path, config, *tensors, gpu)
                      : inspect_config(path, config, read_declarations(Path(config.file()).parent_path(), config), gpu);
  if (warnings.empty()) return report;
  report.warnings.insert(report.warnings.begin(), warnings.begin(), warnings.end());
  add_keys({{"warnings", report.warnings}}, report);
  return report;
}

}  // namespace tare
