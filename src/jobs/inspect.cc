#include <fmt/format.h>

#include <set>

#include "audit/exclusions.h"
#include "base/strings.h"
#include "graph/config/config.h"
#include "hub/hub.h"
#include "io/pasted_json.h"
#include "io/safetensors.h"
#include "io/shard_reader.h"
#include "jobs/description.h"
#include "jobs/inspect_graph.h"
#include "model/family.h"
#include "pipeline/estimate/memory.h"
#include "pipeline/options/option_checks.h"
#include "pipeline/options/resources.h"
#include "plan/recipe_file.h"
#include "report/report_json.h"
#include "tare/tare.h"

namespace tare {
namespace {

void require_memory(const Resources& resources, int64_t tensors) {
  resources.budget.spare_after(fixed_memory(tensor_memory(tensors), {}), "leave the option out");
}

void describe_tensors(std::span<const TensorInfo> tensors, Description& description) {
  std::set<std::string_view> files;
  int64_t bytes = 0;
  for (const TensorInfo& tensor : tensors) {
    files.insert(tensor.file);
    bytes += tensor.bytes();
  }
  description.add_storage(std::ssize(tensors), std::ssize(files), bytes);
  description.add_types(tensors);
}

Report inspect_checkpoint(const std::string& path, const Field& config, const TensorSet& tensors, const Gpu* gpu) {
  int64_t faults = 0;
  const Checkpoint checkpoint =
      open_checkpoint(config, tensors, {.unknown = Unknown::kTolerate, .complain = [&](const Problem&) { ++faults; }});
  Description description(path, "checkpoint", "a checkpoint");
  description.add_model(config);
  if (checkpoint.declarations.empty()) {
    description.add_guessed_layout(tensors.tensors());
  } else {
    description.add_declaration(checkpoint.declarations[0]);
  }
  describe_tensors(tensors.tensors(), description);
  if (faults > 0) {
    description.warn(
        fmt::format("its tensors and config files do not fit together in {} place{}, which `tare verify` lists", faults,
                    faults == 1 ? "" : "s"));
    return description.report();
  }
  description.add_weights(checkpoint);
  Claims claims(usage_of(checkpoint), gpu);
  Findings findings;
  findings.attempt([&] { audit_exclusions(checkpoint, {}, claims, findings); });
  description.add_engines(claims);
  return description.report();
}

Report inspect_config(const std::string& path, const Field& config, const std::vector<Declaration>& declarations,
                      const Gpu* gpu) {
  Description description(path, "config", "a model's config");
  description.add_model(config);
  if (declarations.empty()) {
    description.add_floats();
  } else {
    description.add_declaration(declarations[0]);
  }
  std::optional<Checkpoint> imagined;
  try {
    imagined = imagine_checkpoint(
        config, {.separate_experts = !declarations.empty() && !declarations[0].layout->stacks_experts()});
    description.add_weights(*imagined);
  } catch (const Error& error) {
    if (is_known_family(config)) description.warn(error.problem().place + ": " + error.problem().cause);
  }
  description.add_engines({usage_of(declarations, config, imagined ? &*imagined : nullptr), gpu});
  if (!declarations.empty())
    description.add("judged_by", "config", "judged by",
                    "the config alone; its folder's tensors and other files can change that");
  return description.report();
}

Report inspect_index(const std::string& path, const Field& index, const Resources& resources) {
  std::vector<TensorInfo> tensors;
  std::set<std::string> shards;
  for (const auto& [name, shard] : index["weight_map"].members()) {
    tensors.push_back({name});
    shards.insert(shard.string());
  }
  require_memory(resources, std::ssize(tensors));
  Description description(path, "index", "the index of a checkpoint's shards");
  description.add_guessed_layout(tensors);
  description.add_storage(std::ssize(tensors), std::ssize(shards), index["metadata"]["total_size"].integer_or(-1));
  return description.report();
}

Report inspect_shard(const std::string& path, const Resources& resources) {
  std::vector<TensorInfo> tensors;
  for (StoredTensor& tensor : read_header(File::open(path))) tensors.push_back(std::move(tensor.info));
  require_memory(resources, std::ssize(tensors));
  Description description(path, "safetensors", "a file of tensors");
  description.add_guessed_layout(tensors);
  describe_tensors(tensors, description);
  return description.report();
}

Report inspect_file(const std::string& path, const Gpu* gpu, const Resources& resources) {
  if (path.ends_with(".safetensors")) return inspect_shard(path, resources);
  require_memory(resources, 0);
  if (lower_case(path).ends_with(".onnx")) return inspect_onnx(path);
  const std::string text = read_pasted_text(path, 256 * kMiB);
  if (looks_like_build_config(text)) return inspect_build_config(path);
  if (std::ssize(text) <= kMaxReferenceBytes && looks_like_references(text)) {
    Description description(path, "references", "a table of reference accuracies");
    description.add_references(parse_references(text, path));
    return description.report();
  }
  if (is_yaml_recipe(text)) {
    Description description(path, "recipe", "a recipe");
    description.add_recipe(read_recipe(path, nullptr));
    return description.report();
  }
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
  Description description(path, "quant_config", "a checkpoint's quantization config");
  description.add_declaration(declarations[0]);
  description.add_engines({usage_of(declarations, root, nullptr), gpu});
  return description.report();
}

}  // namespace

Report inspect(const InspectOptions& options) {
  const Resources resources(options.common);
  const std::string& path = options.path;
  const Gpu* gpu = find_gpu_option(options.gpu);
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
