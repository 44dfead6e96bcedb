#include "layouts/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "io/model_files.h"
#include "io/shard_reader.h"
#include "kernels/convert.h"
#include "layouts/cache_scales.h"
#include "layouts/gguf/reader.h"
#include "layouts/stored_names.h"
#include "model/family.h"
#include "plan/infer_architecture.h"

namespace tare {
namespace {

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

// Many fine-tunes lose their MTP layer and keep its entry in the config, and they run well without it. A checkpoint
// that excludes the layer by name had it when it was quantized.
void note_missing_draft(Checkpoint& checkpoint, const std::string& module, const Complain& complain) {
  const auto names_it = [&](const std::string& entry) {
    return entry == module || entry == module + "*" || is_under(entry, module) ||
           entry.starts_with("re:" + escaped_for_regex(module) + "(");
  };
  for (const Declaration& declaration : checkpoint.declarations) {
    if (std::ranges::none_of(declaration.exclusions, names_it)) continue;
    complain({.file = declaration.file,
              .place = module,
              .cause = "this MTP layer is in the list of exclusions, but its tensors are missing",
              .remedy = "restore them, or take it off that list"});
    return;
  }
  checkpoint.warnings.push_back(fmt::format(
      "config.json declares the MTP layer {}, which the source lacks, so MTP decoding will not work", module));
}

void forget_absent_modules(Checkpoint& checkpoint, const Complain& complain) {
  const Model& model = checkpoint.model;
  std::vector<std::string>& carried = checkpoint.inventory.carried_modules;
  std::erase_if(carried, [&](const std::string& module) { return !has_module(checkpoint.weights->tensors(), module); });
  for (size_t draft = 0; draft < model.draft_layers.size(); ++draft) {
    const std::string module = model.layer_scope(model.layers.size() + draft).prefix;
    if (!contains(carried, module) && !contains(carried, "mtp")) note_missing_draft(checkpoint, module, complain);
  }
}

// An adapter reads a linear's input and adds to its output, so neither may be changed.
void protect_adapters(Checkpoint& checkpoint) {
  Inventory& inventory = checkpoint.inventory;
  const auto is_adapter = [&](const TensorInfo& tensor) { return inventory.names_adapter(tensor.name); };
  if (std::ranges::none_of(checkpoint.weights->tensors(), is_adapter)) return;
  for (Site& site : inventory.sites) {
    site.absorber = nullptr;
    site.elementwise = false;
  }
}

DType declared_type(const Field& config) {
  const Field text = config["text_config"];
  const Field type = config["dtype"].or_else(config["torch_dtype"]).or_else(text["dtype"]).or_else(text["torch_dtype"]);
  const std::string name = type.string_or("");
  if (name == "float32") return DType::kF32;
  return name == "float16" ? DType::kF16 : DType::kBf16;
}

bool has_codes_per_expert(const TensorSet& tensors) {
  return std::ranges::any_of(tensors.tensors(), [](const TensorInfo& tensor) {
    return tensor.name.find(".experts.0.") != std::string::npos && holder_of_codes(tensor);
  });
}

bool can_declare(const Field& config, Unknown unknown) {
  if (unknown != Unknown::kTolerate) return unknown == Unknown::kRefuse || is_known_family(config);
  try {
    declare_model(config);
    return true;
  } catch (const Error&) {
    return false;
  }
}

void declare_structure(Checkpoint& checkpoint, TensorSet& tensors, const Opening& opening, const Complain& complain) {
  Model& model = checkpoint.model;
  model = declare_model(checkpoint.config);
  check_wrappers(model, checkpoint.config, tensors, complain);
  reconcile_names(model, checkpoint.config, tensors);
  if (!opening.as_floats && has_codes_per_expert(tensors)) model.separate_experts();
  checkpoint.inventory = model.inventory();
  check_expert_names(checkpoint.inventory.expert_groups, tensors, complain);
  split_coded_stacks(checkpoint.inventory.expert_groups, tensors);
  const TensorInfo* embedding = tensors.find(model.embedding_matrix().weight_name());
  if (embedding != nullptr && is_plain_float(embedding->dtype)) checkpoint.float_type = embedding->dtype;
}

void reshape_structure(Checkpoint& checkpoint, TensorSet& tensors, const PackedSet& packed, const Opening& opening) {
  const auto is_stack = [](const auto& entry) { return entry.second->matrix.stacked > 0; };
  if (opening.separate_experts && std::ranges::none_of(packed.linears, is_stack) &&
      std::ranges::any_of(checkpoint.inventory.expert_groups, &ExpertGroup::stacked)) {
    checkpoint.model.separate_experts();
    checkpoint.inventory = checkpoint.model.inventory();
  }
  std::vector<ExpertGroup> groups = checkpoint.model.draft_inventory().expert_groups;
  append(groups, checkpoint.inventory.expert_groups);
  checkpoint.reading_memory += reshape_experts(groups, tensors);
}

void infer_structure(Checkpoint& checkpoint, TensorSet& tensors, Unknown unknown) {
  try {
    checkpoint.reading_memory += reshape_experts(infer_expert_groups(tensors.tensors()), tensors);
    checkpoint.inventory = infer_inventory(checkpoint.config, tensors.tensors());
  } catch (const Error& error) {
    if (unknown != Unknown::kTolerate || error.problem().fault != Fault::kInput) throw;
    checkpoint.inventory.carries_the_rest = true;
    checkpoint.warnings.push_back(error.problem().cause);
    return;
  }
  checkpoint.warnings.push_back(
      fmt::format("tare does not know the architecture \"{}\", and inferred from its names: {}",
                  checkpoint.config["model_type"].string_or(""), describe_inference(checkpoint.inventory)));
}

void require_implemented(const Checkpoint& checkpoint, const Opening& opening) {
  if (opening.complain) return;
  const Declaration& declaration = checkpoint.declarations[0];
  if (!declaration.unsupported.empty()) throw Error(declaration.unsupported[0]);
  if (!opening.as_floats && !declaration.unemulated.empty()) throw Error(declaration.unemulated[0]);
}

PackedSet take_declared(Checkpoint& checkpoint, TensorSet& tensors, const Opening& opening, const Complain& complain) {
  if (checkpoint.declarations.empty()) return {};
  check_agreement(checkpoint.declarations, complain);
  Declaration& declaration = checkpoint.declarations[0];
  require_implemented(checkpoint, opening);
  PackedSet packed = take_packed(declaration, checkpoint.inventory, checkpoint.float_type, tensors, complain);
  require_implemented(checkpoint, opening);
  checkpoint.reading_memory += packed.reading_memory;
  if (!opening.as_floats) return packed;
  // Some writers store these beside a scheme that does not use them. They must not reach a new quantization.
  for (const auto& [module, linear] : packed.linears) {
    for (const char* companion : {"input_scale", "input_zero_point", "weight_zero_point"}) {
      if (tensors.find(linear->matrix.name(companion)) != nullptr) tensors.take(linear->matrix.name(companion));
    }
  }
  return {};
}

}  // namespace

void refuse_gguf_source(const Path& model) {
  if (!is_gguf(model)) return;
  throw Error({.file = model,
               .cause = "it is a GGUF model, which tare does not take as a source",
               .remedy = "give the Hugging Face checkpoint that it was made from"});
}

Field read_config(const Path& folder) {
  refuse_gguf_source(folder);
  const Path path = file_in_model(folder, "config.json");
  if (path_exists(path)) return Field::read(path);
  throw Error({.file = folder,
               .cause = "it has no config.json, so it is no model, or an unfinished one",
               .remedy = "give the folder that holds config.json and the weights"});
}

ModelOutline outline_model(const ModelRequest& request) {
  if (!is_folder(request.name)) return fetch_outline(request);
  const Path folder = locate_model(request);
  ModelOutline outline{read_config(folder)};
  if (has_weights(folder)) outline.tensors = read_shards(folder);
  return outline;
}

// Given two different tensors, vLLM would use the embedding and transformers the head.
void check_tie(const StoredWeights& weights, const TensorInfo& head, const TensorInfo& embedding,
               const Complain& complain) {
  const auto is_table = [&](const TensorInfo& tensor) {
    return is_plain_float(tensor.dtype) && tensor.shape.size() == 2 && !weights.packed().stands_for_codes(tensor.name);
  };
  const auto matrix = [](const TensorInfo& tensor) {
    return MatrixSpec{parent_of(tensor.name), tensor.shape[0], tensor.shape[1]};
  };
  if (is_table(head) && is_table(embedding) && head.shape == embedding.shape && head.bytes() > 0 &&
      (!weights.has_data() || same_values(weights, matrix(head), matrix(embedding)))) {
    return;
  }
  complain({.file = head.file,
            .place = head.name,
            .cause = fmt::format("it differs from the embedding, {} in {}, but config.json ties the two",
                                 embedding.name, Path(embedding.file).filename().native()),
            .remedy = "set tie_word_embeddings to false to use it, or remove it"});
}

void Checkpoint::require_head(const std::string& consequence, const std::string& remedy) const {
  if (!model.headless) return;
  throw Error({.file = folder, .cause = "it has no head that predicts tokens, so " + consequence, .remedy = remedy});
}

Checkpoint open_checkpoint(const Path& folder, const Opening& opening) {
  if (is_gguf(folder) && opening.unknown == Unknown::kRefuse) return open_gguf(folder, read_gguf(folder));
  Field config = read_config(folder);
  // An unknown family is refused first, so that nobody repairs the weights in vain.
  if (opening.unknown == Unknown::kRefuse) require_known_family(config);
  return open_checkpoint(std::move(config), read_shards(folder), opening);
}

Checkpoint open_checkpoint(Field config, TensorSet tensors, const Opening& opening) {
  const Complain complain = opening.complain ? opening.complain : throw_error;
  Checkpoint checkpoint{.folder = tensors.folder(), .config = std::move(config)};
  checkpoint.declarations = read_declarations(checkpoint.folder, checkpoint.config);
  checkpoint.float_type = declared_type(checkpoint.config);
  for (const TensorInfo& tensor : tensors.tensors()) {
    checkpoint.weight_files.insert(Path(tensor.file).filename());
    checkpoint.stored_bytes += tensor.bytes();
  }
  if (!checkpoint.declarations.empty()) checkpoint.layout().adapt(checkpoint.declarations[0], tensors);
  const bool known = can_declare(checkpoint.config, opening.unknown);
  if (known) {
    declare_structure(checkpoint, tensors, opening, complain);
  } else {
    check_wrappers(checkpoint.model, checkpoint.config, tensors, complain);
  }
  PackedSet packed = take_declared(checkpoint, tensors, opening, complain);
  if (known) {
    reshape_structure(checkpoint, tensors, packed, opening);
  } else {
    infer_structure(checkpoint, tensors, opening.unknown);
  }
  if (opening.amend) opening.amend(checkpoint, tensors);
  checkpoint.weights = std::make_unique<StoredWeights>(std::move(tensors), std::move(packed));
  checkpoint.inventory.check_in(*checkpoint.weights, complain);
  check_prefixed_names(checkpoint.inventory, checkpoint.config, *checkpoint.weights, complain);
  if (checkpoint.cache() != nullptr && !opening.as_floats) {
    read_cache_scales(checkpoint, complain);
    require_implemented(checkpoint, opening);
  }
  const TensorInfo* head = checkpoint.weights->find(checkpoint.model.own_head().weight_name());
  const TensorInfo* embedding = checkpoint.weights->find(checkpoint.model.embedding_matrix().weight_name());
  if (checkpoint.model.tied && head != nullptr && embedding != nullptr) {
    check_tie(*checkpoint.weights, *head, *embedding, complain);
  }
  forget_absent_modules(checkpoint, complain);
  protect_adapters(checkpoint);
  return checkpoint;
}

Checkpoint imagine_checkpoint(Field config, const Opening& opening) {
  Checkpoint checkpoint{.folder = Path(config.file()).parent_path(), .config = std::move(config)};
  checkpoint.model = declare_model(checkpoint.config);
  if (opening.separate_experts) checkpoint.model.separate_experts();
  checkpoint.inventory = checkpoint.model.inventory();
  std::erase(checkpoint.inventory.carried_modules, "mtp");
  const DType type = checkpoint.float_type = declared_type(checkpoint.config);
  TensorSet tensors(checkpoint.folder, false);
  for (const auto& parameters : {checkpoint.inventory.parameters, checkpoint.model.draft_inventory().parameters}) {
    for (const Parameter& parameter : parameters) {
      const DType floats = parameter.f32 ? DType::kF32 : type;
      tensors.add({parameter.name, parameter.indexes ? DType::kI64 : floats, parameter.shape, checkpoint.config.file()},
                  nullptr);
    }
  }
  if (opening.amend && checkpoint.model.towers.empty()) opening.amend(checkpoint, tensors);
  checkpoint.weights = std::make_unique<StoredWeights>(std::move(tensors));
  if (!checkpoint.model.towers.empty()) {
    checkpoint.warnings.push_back("a config alone does not give the tensors of " + comma_list(checkpoint.model.towers) +
                                  ", so they are not counted");
  }
  return checkpoint;
}

}  // namespace tare
