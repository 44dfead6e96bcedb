#include "pipeline/adapters/merging.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/sizes.h"
#include "base/strings.h"
#include "io/checksum.h"
#include "io/file_kinds.h"
#include "io/fingerprint.h"
#include "kernels/algebra.h"
#include "kernels/columns.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "pipeline/adapters/adapter.h"

namespace tare {
namespace {

using SharedAdapter = std::shared_ptr<const Adapter>;

constexpr const char* kOwnAdapter = "give an adapter that was trained on this model";

// PEFT takes the first pattern that matches the end of a module's name.
float scaling_of(const Adapter& adapter, const std::string& module, int64_t rank) {
  double alpha = adapter.config["lora_alpha"].number_or(8);
  if (const Field patterns = adapter.config["alpha_pattern"]; patterns.present()) {
    constexpr std::string_view kPeftPrefix = "base_model.model.";
    const ModuleName name(module.substr(module.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0));
    for (const auto& [pattern, own] : patterns.members()) {
      if (!Pattern(fmt::format("re:(.*\\.)?({})$", pattern)).matches(name)) continue;
      alpha = own.number();
      break;
    }
  }
  const auto size = static_cast<double>(rank);
  return static_cast<float>(alpha / (adapter.config["use_rslora"].boolean_or(false) ? std::sqrt(size) : size));
}

// What is added to one stored matrix: scaling x up x down, or its transpose.
struct Update {
  SharedAdapter adapter;
  Adapter::Pair pair;
  float scaling;
  bool transposed;

  // `values` holds these stored rows.
  void apply(Range rows, Matrix values) const {
    std::array<Buffer, 4> memory;
    const Matrix down = adapter->read_floats(*pair.down, memory[0]);
    const Matrix up = adapter->read_floats(*pair.up, memory[1]);
    const Matrix change = memory[2].matrix(values.rows, values.cols);
    if (transposed) {
      const Matrix turned = memory[3].matrix(up.cols, up.rows);
      transpose(reinterpret_cast<const std::byte*>(up.data), up.rows, up.cols, sizeof(float),
                reinterpret_cast<std::byte*>(turned.data));
      set_to_zero(change);
      add_transposed_product(down.with_cols(rows), turned, change);
    } else {
      multiply(up.with_rows(rows), down, change);
    }
    add_scaled(change, scaling, values);
    if (pair.magnitudes == nullptr) return;
    // DoRA (Liu et al., 2024, arXiv:2402.09353) gives each output's weights a trained length.
    const ConstMatrix lengths = adapter->read_floats(*pair.magnitudes, memory[3]).with_rows(rows);
    std::vector<float> factors;
    for (const RowProducts& row : row_products(values, values))
      factors.push_back(row.first > 0 ? lengths.data[factors.size()] / static_cast<float>(std::sqrt(row.first)) : 0);
    scale_rows(values, factors);
  }
};

class Merger {
 public:
  Merger(SharedAdapter adapter, const Checkpoint& checkpoint, TensorSet& tensors)
      : adapter_(std::move(adapter)), model_(checkpoint.model), tensors_(tensors) {
    for (const TensorInfo& tensor : tensors.tensors()) names_.emplace(without_wrappers(tensor.name), tensor.name);
    for (const Site& site : checkpoint.inventory.sites) {
      for (const MatrixSpec& linear : site.linears) {
        if (linear.transposed) transposed_.insert(linear.weight_name());
      }
    }
  }

  // A module that was trained whole, or a bias, takes the place of the model's.
  void replace(const TensorInfo& trained) {
    const TensorInfo& own = counterpart(trained.name, trained);
    if (!is_plain_float(trained.dtype) || own.shape != trained.shape) refuse_shape(trained, own);
    change(own.name, [adapter = adapter_, &trained](Range rows, Matrix values) {
      Buffer stored;
      const int64_t row_bytes = values.cols * dtype_bytes(trained.dtype);
      adapter->tensors.read(trained.name, rows.first * row_bytes, stored.resize(rows.count * row_bytes));
      widen_into({trained.dtype, stored.bytes().data(), rows.count, values.cols}, values);
    });
  }

  void add(const std::string& module, const Adapter::Pair& pair) {
    const TensorInfo own = counterpart(module + ".weight", *pair.down);
    const int64_t rank = pair.down->shape[0];
    const Update update{adapter_, pair, scaling_of(*adapter_, module, rank),
                        pair.is_of_embedding || transposed_.contains(own.name)};
    const Shape wanted{pair.up->shape[0], pair.down->shape[1]};
    if (pair.down->shape.size() != 2 || own.shape != (update.transposed ? Shape{wanted[1], wanted[0]} : wanted))
      refuse_shape({pair.down->name, pair.down->dtype, wanted, pair.down->file}, own);
    if (pair.magnitudes != nullptr && update.transposed)
      refuse(*pair.magnitudes, "tare merges DoRA only into linear layers that are not stored transposed", kMergeFirst);
    pair_bytes_ = std::max(pair_bytes_, 2 * rank * (wanted[0] + wanted[1]) * dtype_bytes(DType::kF32));
    change(own.name, [update](Range rows, Matrix values) { update.apply(rows, values); });
    if (pair.bias == nullptr) return;
    const TensorInfo& bias = counterpart(module + ".bias", *pair.bias);
    if (bias.shape != pair.bias->shape) refuse_shape(*pair.bias, bias);
    change(bias.name, [update](Range rows, Matrix values) {
      Buffer memory;
      add_scaled(update.adapter->read_floats(*update.pair.bias, memory).with_rows(rows), update.scaling, values);
    });
  }

  int64_t reading_memory() const { return pair_bytes_ + (4 * kUnitValues * dtype_bytes(DType::kF32)); }

 private:
  static constexpr int64_t kUnitValues = kMiB;

  [[noreturn]] static void refuse(const TensorInfo& tensor, const std::string& cause, const char* remedy) {
    throw Error({.file = tensor.file, .place = tensor.name, .cause = cause, .remedy = remedy});
  }

  [[noreturn]] static void refuse_shape(const TensorInfo& tensor, const TensorInfo& own) {
    refuse(tensor,
           fmt::format("it is for floats of {}, but the model's {} is {}", format_shape(tensor.shape), own.name,
                       format_shape(own.shape)),
           "give an adapter of this model; if training resized the embeddings, merge it with PEFT");
  }

  const TensorInfo& counterpart(const std::string& name, const TensorInfo& given) const {
    const std::string wanted = without_wrappers(name);
    // Merging into a tied matrix would change both of its uses, where the adapter changed one.
    if (model_.tied && (wanted == without_wrappers(model_.embedding_matrix().weight_name()) ||
                        wanted == without_wrappers(model_.own_head().weight_name())))
      refuse(given, "it changes the embedding or the head, which this model ties",
             "untie them, and merge it with PEFT");
    if (names_.count(wanted) != 1) refuse(given, "the model has no one tensor that it belongs to", kOwnAdapter);
    const TensorInfo& own = *tensors_.find(names_.find(wanted)->second);
    if (!is_plain_float(own.dtype) || own.shape.empty() || own.bytes() == 0) refuse_shape(given, own);
    return own;
  }

  // The tensor then reads as `edit` leaves its rows, rounded to its own type.
  void change(const std::string& name, const std::function<void(Range rows, Matrix values)>& edit) {
    const TensorSet::Tensor tensor = tensors_.take(std::string(name));
    const DType dtype = tensor.info.dtype;
    const int64_t cols = element_count(tensor.info.shape) / tensor.info.shape[0];
    const int64_t unit_rows = divide_up(kUnitValues, cols);
    const int64_t row_bytes = cols * dtype_bytes(dtype);
    const auto produce = [=, read = tensor.read](int64_t unit, std::span<std::byte> bytes) {
      const Range rows{unit * unit_rows, std::ssize(bytes) / row_bytes};
      Buffer memory;
      const Matrix values = memory.matrix(rows.count, cols);
      read(rows.first * row_bytes, bytes);
      widen_into({dtype, bytes.data(), rows.count, cols}, values);
      edit(rows, values);
      convert_into(as_rows(values.data, rows.count, cols), dtype, bytes.data());
    };
    tensors_.add(tensor.info, readers_.make(tensor.info.bytes(), unit_rows * row_bytes, produce));
  }

  SharedAdapter adapter_;
  const Model& model_;
  TensorSet& tensors_;
  std::unordered_multimap<std::string, std::string> names_;  // The keys have no wrappers.
  std::set<std::string> transposed_;
  UnitReaders readers_;
  int64_t pair_bytes_ = 0;
};

// Training often gives a base model its chat template, which is then saved only beside the adapter.
void warn_of_tokenizer(const Path& adapter, Checkpoint& checkpoint) {
  for (const char* name : {"chat_template.jinja", "tokenizer.json", "tokenizer_config.json"}) {
    const Path own = checkpoint.folder / name;
    if (!is_file(adapter / name) || (is_file(own) && same_contents(adapter / name, own))) continue;
    checkpoint.warnings.push_back(fmt::format(
        "the adapter's {} differs from the model's, which is the one that is used and copied; if training changed the "
        "tokens or the chat template, put the adapter's tokenizer files in the model's folder",
        name));
    return;
  }
}

}  // namespace

Amend merging_of(const std::string& folder) {
  if (folder.empty()) return nullptr;
  const SharedAdapter adapter = std::make_shared<const Adapter>(folder);
  Fingerprint files;
  for (const char* name : {kAdapterConfigFile, kAdapterWeightsFile}) files.add_file(Path(folder) / name);
  return [adapter, fingerprint = files.hex()](Checkpoint& checkpoint, TensorSet& tensors) {
    if (is_file(checkpoint.folder / kBasisFile)) {
      throw Error({.file = checkpoint.folder,
                   .cause = "its layers were transformed, so an adapter of its source no longer fits it",
                   .remedy = "merge the adapter into that source instead"});
    }
    Merger merger(adapter, checkpoint, tensors);
    for (const TensorInfo* trained : adapter->others) merger.replace(*trained);
    for (const auto& [module, pair] : adapter->pairs) merger.add(module, pair);
    checkpoint.reading_memory += merger.reading_memory();
    checkpoint.merged_adapter = fingerprint;
    warn_of_tokenizer(adapter->tensors.folder(), checkpoint);
  };
}

}  // namespace tare
