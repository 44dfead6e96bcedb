#include "pipeline/adapters/rewriting.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/lists.h"
#include "base/ranks.h"
#include "base/strings.h"
#include "io/file_kinds.h"
#include "io/shard_writer.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "layouts/basis_file.h"

namespace tare {
namespace {

constexpr const char* kMergeOrKeepBasis = "merge the adapter with `quantize --adapter`, or quantize without transforms";

// Finds the checkpoint's counterparts of an adapter's tensors.
class Counterparts {
 public:
  explicit Counterparts(const Checkpoint& checkpoint) {
    const Inventory& inventory = checkpoint.inventory;
    unchanged_.insert({without_wrappers(checkpoint.model.embedding_matrix().module),
                       without_wrappers(checkpoint.model.head().module)});
    for (const std::string& module : inventory.carried_modules) unchanged_.insert(without_wrappers(module));
    for (const Site& site : inventory.sites) {
      for (const MatrixSpec& linear : site.linears) {
        if (linear.stacked == 0) linears_.emplace(without_wrappers(linear.module), &linear);
      }
    }
  }

  const MatrixSpec* linear(const std::string& module) const {
    const auto found = linears_.find(without_wrappers(module));
    return found != linears_.end() ? found->second : nullptr;
  }

  // Whether it belongs to what no transform changes: the embeddings, a head or a tower.
  bool is_unchanged(const std::string& name) const {
    const std::string own = without_wrappers(name);
    return std::ranges::any_of(unchanged_, [&](const std::string& module) { return is_under(own, module); });
  }

 private:
  std::unordered_map<std::string, const MatrixSpec*> linears_;
  std::set<std::string> unchanged_{
      "lm_head", "score"};  // A tied head has the embedding's name, and an adapter may add a classifier.
};

// Returns null for a pair that needs no change, whatever its shape.
const MatrixSpec* linear_of(const Adapter::Pair& pair, const std::string& module, const Counterparts& counterparts) {
  if (counterparts.is_unchanged(pair.down->name)) return nullptr;
  const MatrixSpec* linear = counterparts.linear(module);
  if (linear == nullptr) {
    throw Error(
        {.file = pair.down->file,
         .place = module,
         .cause = "the checkpoint has no such linear layer, or it is a stack of experts",
         .remedy = fmt::format("give an adapter of this checkpoint's source; for a stack, {}", kMergeOrKeepBasis)});
  }
  const int64_t rank = pair.down->shape[0];
  if (pair.down->shape == Shape{rank, linear->cols} && pair.up->shape == Shape{linear->rows, rank}) return linear;
  throw Error(
      {.file = pair.down->file,
       .place = module,
       .cause = fmt::format("it has the shapes {} and {}, but the checkpoint's layer has {} inputs and {} outputs",
                            format_shape(pair.down->shape), format_shape(pair.up->shape), linear->cols, linear->rows),
       .remedy = "give an adapter of this checkpoint's source"});
}

std::string bias_name(const std::string& module) { return module + ".lora_B.bias"; }

void write_pair(const Adapter& adapter, const std::string& module, const LinearBasis& basis, bool with_bias,
                ShardWriter& writer) {
  const Adapter::Pair& pair = adapter.pairs.at(module);
  const auto write = [&](const std::string& name, ConstMatrix values) {
    writer.write(name, 0, as_rows(values.data, values.rows, values.cols).bytes());
  };
  std::array<Buffer, 3> memory;
  const Matrix down = adapter.read_floats(*pair.down, memory[0]);
  const Matrix up = adapter.read_floats(*pair.up, memory[1]);
  const std::vector<float> taken = basis.change_columns(down);
  if (with_bias) {
    std::vector<float> sums(up.rows);
    const Matrix bias{sums.data(), up.rows, 1};
    if (pair.bias != nullptr) copy_into(adapter.read_floats(*pair.bias, memory[2]), bias);
    for (int64_t row = 0; row < up.rows; ++row)
      sums[row] += static_cast<float>(row_products(up.row(row), taken.data(), std::ssize(taken)).mixed);
    basis.change_rows(bias);
    write(bias_name(module), bias);
  }
  basis.change_rows(up);
  write(pair.down->name, down);
  write(pair.up->name, up);
}

BasisFile open_bases(const Checkpoint& checkpoint) {
  if (is_file(checkpoint.folder / kBasisFile)) return BasisFile(checkpoint.folder / kBasisFile);
  throw Error(
      {.file = checkpoint.folder,
       .cause = fmt::format("it has no {}, which tare writes when it transforms a model", kBasisFile),
       .remedy = "use the adapter as it is if adapters_fit is true in tare_report.json; if not, quantize again"});
}

}  // namespace

RewrittenAdapter rewrite_adapter(const Adapter& adapter, const Checkpoint& checkpoint, const Path& folder) {
  // DoRA divides by the norms of the weights' rows, which smoothing changes.
  if (const Field dora = adapter.config["use_dora"]; dora.boolean_or(false))
    dora.fail("tare rewrites only plain LoRA", kMergeOrKeepBasis);
  const BasisFile bases = open_bases(checkpoint);
  const Counterparts counterparts(checkpoint);
  const auto basis_of = [&](const std::string& module) {
    const MatrixSpec* linear = linear_of(adapter.pairs.at(module), module, counterparts);
    return linear != nullptr ? bases.read(linear->module, linear->rows, linear->cols) : LinearBasis();
  };
  RewrittenAdapter result{.modules = std::ssize(adapter.pairs)};
  bool with_bias = false;
  for (const auto& [module, pair] : adapter.pairs) {
    const LinearBasis basis = basis_of(module);
    result.changed_modules += basis.is_unchanged() ? 0 : 1;
    result.adds_biases |= pair.bias == nullptr && !basis.input_shifts.empty();
    with_bias |= pair.bias != nullptr || result.adds_biases;
  }

  Shard shard{kAdapterWeightsFile, {}};
  const auto refuse = [](const TensorInfo& tensor) {
    throw Error({.file = tensor.file,
                 .place = tensor.name,
                 .cause = "it is not a linear layer's lora_A or lora_B, and cannot be kept beside these transforms",
                 .remedy = kMergeOrKeepBasis});
  };
  for (const TensorInfo* tensor : adapter.others) {
    if (!counterparts.is_unchanged(tensor->name)) refuse(*tensor);
    shard.tensors.push_back(*tensor);
  }
  for (const auto& [module, pair] : adapter.pairs) {
    // PEFT gives every pair a bias or none, and an embedding's cannot have one.
    if (with_bias && pair.is_of_embedding) refuse(*pair.down);
    for (const TensorInfo* tensor : {pair.down, pair.up})
      shard.tensors.push_back({tensor->name, DType::kF32, tensor->shape});
    if (with_bias) shard.tensors.push_back({bias_name(module), DType::kF32, {pair.up->shape[0]}});
  }
  if (!world().leads()) return result;

  ShardWriter writer(folder, {shard});
  for (const auto& [module, pair] : adapter.pairs) write_pair(adapter, module, basis_of(module), with_bias, writer);
  Buffer bytes;
  for (const TensorInfo* tensor : adapter.others) {
    for (const Range part : cut(tensor->bytes(), 4 * kMiB)) {
      adapter.tensors.read(tensor->name, part.first, bytes.resize(part.count));
      writer.write(tensor->name, part.first, bytes.bytes());
    }
  }
  writer.finish();

  // The source's name would make PEFT load a model that this adapter no longer fits, and may be a local path.
  Json config = adapter.config.json();
  config["base_model_name_or_path"] = nullptr;
  config.erase("revision");
  if (with_bias) config["lora_bias"] = true;
  write_file(folder / kAdapterConfigFile, dump_json(config, 2) + "\n");
  return result;
}

}  // namespace tare
