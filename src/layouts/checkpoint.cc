#include "layouts/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "io/model_files.h"
#include "kernels/convert.h"
#include "layouts/modelopt/modelopt.h"
#include "layouts/plain.h"
#include "model/family.h"

namespace tare {
namespace {

Field read_config(const Path& folder) {
  const Path path = file_in_model(folder, "config.json");
  if (path_exists(path)) return Field::read(path);
  throw Error({.file = folder,
               .cause = "it has no config.json, so it is no model, or an unfinished one",
               .remedy = "give the folder that holds config.json and the weights"});
}

// A model that was saved without its head lacks the first part of every name, as GPT-2 and OPT do.
void restore_prefix(const Model& model, ShardReader& shards) {
  const std::string embedding = model.embedding_matrix().weight_name();
  const std::string prefix = embedding.substr(0, embedding.find('.') + 1);
  if (shards.find(embedding) != nullptr || shards.find(embedding.substr(prefix.size())) == nullptr) return;
  const std::string head = model.own_head().module;
  shards.rename([&](const std::string& name) { return name.starts_with(head) ? name : prefix + name; });
}

// Of a tied pair, safetensors' own save_model keeps the name that sorts first, which is the head's.
void restore_embedding(const Model& model, ShardReader& shards) {
  const std::string embedding = model.embedding_matrix().weight_name();
  if (!model.tied || shards.find(embedding) != nullptr) return;
  const std::string head = model.own_head().weight_name();
  shards.rename([&](const std::string& name) { return name == head ? embedding : name; });
}

std::unique_ptr<WeightSource> open_weights(const Checkpoint& checkpoint) {
  ShardReader shards(checkpoint.folder);
  restore_prefix(checkpoint.model, shards);
  restore_embedding(checkpoint.model, shards);
  if (modelopt::is_used_by(checkpoint.folder, checkpoint.config)) {
    const TensorInfo* embedding = shards.find(checkpoint.model.embedding_matrix().weight_name());
    const DType float_type = embedding != nullptr ? embedding->dtype : DType::kBf16;
    return modelopt::open(std::move(shards), checkpoint.config, checkpoint.inventory, float_type);
  }
  if (const Field method = checkpoint.config["quantization_config"]["quant_method"]; method.present()) {
    method.fail(fmt::format("tare cannot read checkpoints quantized by \"{}\"", method.string()),
                "use the unquantized model, or a checkpoint in the modelopt layout");
  }
  return std::make_unique<PlainSource>(std::move(shards));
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
void require_true_tie(const Checkpoint& checkpoint) {
  const Model& model = checkpoint.model;
  const TensorInfo* head = checkpoint.weights->find(model.own_head().weight_name());
  if (!model.tied || head == nullptr) return;
  if (is_plain_float(head->dtype) && head->shape == model.own_head().stored_shape() &&
      same_values(*checkpoint.weights, model.own_head(), model.embedding_matrix())) {
    return;
  }
  throw Error({.file = head->file,
               .place = head->name,
               .cause = "it differs from the embedding, but config.json ties the two",
               .remedy = "set tie_word_embeddings to false to use it, or remove it"});
}

}  // namespace

Checkpoint open_checkpoint(const Path& folder) {
  Checkpoint checkpoint{.folder = folder, .config = read_config(folder)};
  checkpoint.model = declare_model(checkpoint.config);
  checkpoint.inventory = checkpoint.model.inventory();
  checkpoint.weights = open_weights(checkpoint);
  checkpoint.inventory.require_in(*checkpoint.weights, folder);
  require_true_tie(checkpoint);
  return checkpoint;
}

}  // namespace tare
