#include "layouts/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "io/model_files.h"
#include "io/shard_reader.h"
#include "kernels/convert.h"
#include "layouts/expert_forms.h"
#include "layouts/modelopt/modelopt.h"
#include "layouts/plain.h"
#include "layouts/released.h"
#include "layouts/stored_names.h"
#include "model/family.h"
#include "model/inference.h"

namespace tare {
namespace {

// A multimodal model may have it in its text_config.
Field quantization_of(const Field& config) {
  return config["quantization_config"].or_else(config["text_config"]["quantization_config"]);
}

std::unique_ptr<WeightSource> open_weights(const Checkpoint& checkpoint, TensorSet tensors) {
  if (!checkpoint.decoded && modelopt::is_used_by(checkpoint.folder, checkpoint.config)) {
    const TensorInfo* embedding = tensors.find(checkpoint.model.embedding_matrix().weight_name());
    const DType float_type = embedding != nullptr ? embedding->dtype : DType::kBf16;
    return modelopt::open(std::move(tensors), checkpoint.config, checkpoint.inventory, float_type);
  }
  if (const Field method = quantization_of(checkpoint.config)["quant_method"];
      method.present() && !checkpoint.decoded) {
    method.fail(fmt::format("tare cannot read checkpoints quantized by \"{}\"", method.string()),
                "use the unquantized model, or a checkpoint in the modelopt, fp8 or mxfp4 layout");
  }
  return std::make_unique<PlainSource>(std::move(tensors));
}

bool same_values(const WeightSource& source, const MatrixSpec& first, const MatrixSpec& second) {
  Buffer stored;
  Buffer left;
  Buffer right;
  return std::ranges::all_of(first.bands(), [&](Range band) {
    widen_into(source.read_rows(first, band, stored), left.matrix(band.count, first.cols));
    widen_into(source.read_rows(second, band, stored), right.matrix(band.count, first.cols));
    return std::ranges::equal(left.bytes(), right.bytes());
  });
}

// Given two different tensors, vLLM would use the embedding and transformers the head.
void require_true_tie(const Checkpoint& checkpoint, bool has_data) {
  const Model& model = checkpoint.model;
  const TensorInfo* head = checkpoint.weights->find(model.own_head().weight_name());
  if (!model.tied || head == nullptr) return;
  if (is_plain_float(head->dtype) && head->shape == model.own_head().stored_shape() &&
      (!has_data || same_values(*checkpoint.weights, model.own_head(), model.embedding_matrix()))) {
    return;
  }
  throw Error({.file = head->file,
               .place = head->name,
               .cause = "it differs from the embedding, but config.json ties the two",
               .remedy = "set tie_word_embeddings to false to use it, or remove it"});
}

// Many fine-tunes lose their MTP layer and keep its entry in the config, and they run well without it. A checkpoint
// that excludes the layer by name had it when it was quantized.
void note_missing_draft(Checkpoint& checkpoint, const std::string& module) {
  const bool is_modelopt = !checkpoint.decoded && modelopt::is_used_by(checkpoint.folder, checkpoint.config);
  const auto names_it = [&](const std::string& entry) {
    return entry == module || entry == module + "*" || is_under(entry, module);
  };
  if (is_modelopt && std::ranges::any_of(modelopt::exclusions(checkpoint.folder, checkpoint.config), names_it)) {
    throw Error({.file = checkpoint.folder,
                 .place = module,
                 .cause = "this MTP layer is in the list of exclusions, but its tensors are missing",
                 .remedy = "restore them, or take it off that list"});
  }
  checkpoint.warnings.push_back(fmt::format(
      "config.json declares the MTP layer {}, which the source lacks, so MTP decoding will not work", module));
}

void forget_absent_modules(Checkpoint& checkpoint) {
  const Model& model = checkpoint.model;
  std::vector<std::string>& carried = checkpoint.inventory.carried_modules;
  std::erase_if(carried, [&](const std::string& module) {
    return std::ranges::none_of(checkpoint.weights->tensors(),
                                [&](const TensorInfo& tensor) { return is_under(tensor.name, module); });
  });
  for (size_t draft = 0; draft < model.draft_layers.size(); ++draft) {
    const std::string module = model.layer_scope(model.layers.size() + draft).prefix;
    if (std::ranges::count(carried, module) + std::ranges::count(carried, "mtp") == 0) {
      note_missing_draft(checkpoint, module);
    }
  }
}

void declare_structure(Checkpoint& checkpoint, TensorSet& tensors) {
  checkpoint.model = declare_model(checkpoint.config);
  reconcile_names(checkpoint.model, tensors);
  checkpoint.inventory = checkpoint.model.inventory();
  std::vector<ExpertGroup> groups = checkpoint.model.draft_inventory().expert_groups;
  groups.insert(groups.end(), checkpoint.inventory.expert_groups.begin(), checkpoint.inventory.expert_groups.end());
  checkpoint.reading_memory = reform_experts(groups, tensors);
}

void infer_structure(Checkpoint& checkpoint, TensorSet& tensors) {
  checkpoint.reading_memory = reform_experts(infer_expert_groups(tensors.tensors()), tensors);
  checkpoint.inventory = infer_inventory(checkpoint.config, tensors.tensors());
  checkpoint.model.engines.clear();
  checkpoint.warnings.push_back(
      fmt::format("tare does not know the architecture \"{}\", and inferred from its names: {}",
                  checkpoint.config["model_type"].string(), describe_inference(checkpoint.inventory)));
}

DType declared_type(const Field& config) {
  const Field text = config["text_config"];
  const Field type = config["dtype"].or_else(config["torch_dtype"]).or_else(text["dtype"]).or_else(text["torch_dtype"]);
  const std::string name = type.string_or("");
  if (name == "float32") return DType::kF32;
  return name == "float16" ? DType::kF16 : DType::kBf16;
}

}  // namespace

Field read_config(const Path& folder) {
  const Path path = file_in_model(folder, "config.json");
  if (path_exists(path)) return Field::read(path);
  throw Error({.file = folder,
               .cause = "it has no config.json, so it is no model, or an unfinished one",
               .remedy = "give the folder that holds config.json and the weights"});
}

Checkpoint open_checkpoint(const Path& folder, Unknown unknown) {
  Field config = read_config(folder);
  // Before any complaint about the weights, which would be mended in vain.
  if (unknown == Unknown::kRefuse) require_known_family(config);
  return open_checkpoint(std::move(config), read_shards(folder), unknown);
}

Checkpoint open_checkpoint(Field config, TensorSet tensors, Unknown unknown) {
  Checkpoint checkpoint{.folder = tensors.folder(), .config = std::move(config)};
  for (const TensorInfo& tensor : tensors.tensors()) {
    checkpoint.weight_files.insert(Path(tensor.file).filename());
    checkpoint.stored_bytes += tensor.bytes();
  }
  checkpoint.decoded = decode_released(quantization_of(checkpoint.config), tensors);
  if (unknown == Unknown::kInfer && !is_known_family(checkpoint.config)) {
    infer_structure(checkpoint, tensors);
  } else {
    declare_structure(checkpoint, tensors);
  }
  const bool has_data = tensors.has_data();
  checkpoint.weights = open_weights(checkpoint, std::move(tensors));
  checkpoint.inventory.require_in(*checkpoint.weights);
  require_true_tie(checkpoint, has_data);
  forget_absent_modules(checkpoint);
  return checkpoint;
}

Checkpoint imagine_checkpoint(Field config) {
  Checkpoint checkpoint{.folder = Path(config.file()).parent_path(), .config = std::move(config)};
  checkpoint.model = declare_model(checkpoint.config);
  checkpoint.inventory = checkpoint.model.inventory();
  std::erase(checkpoint.inventory.carried_modules, "mtp");
  const DType type = declared_type(checkpoint.config);
  TensorSet tensors(checkpoint.folder, false);
  for (const auto& parameters : {checkpoint.inventory.parameters, checkpoint.model.draft_inventory().parameters}) {
    for (const Parameter& parameter : parameters) {
      tensors.add({parameter.name, parameter.f32 ? DType::kF32 : type, parameter.shape, checkpoint.config.file()},
                  nullptr);
    }
  }
  checkpoint.weights = std::make_unique<PlainSource>(std::move(tensors));
  if (!checkpoint.model.towers.empty()) {
    checkpoint.warnings.push_back("a config alone does not give the tensors of " + comma_list(checkpoint.model.towers) +
                                  ", so they are not counted");
  }
  return checkpoint;
}

}  // namespace tare
