#include "layouts/gguf/reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/name_pattern.h"
#include "base/named.h"
#include "base/strings.h"
#include "formats/ggml.h"
#include "gguf/mixes.h"
#include "kernels/convert.h"
#include "layouts/gguf/stored_rows.h"
#include "model/family.h"

namespace tare {
namespace {

constexpr const char* kConvertAgain = "the file is damaged, or its converter was faulty: make it again from its source";

// llama.cpp ignores trailing axes of 1, and converters differ in the others.
Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

// Finds the stored pieces of each of the model's tensors.
class PieceFinder {
 public:
  PieceFinder(const GgufFiles& files, const Checkpoint& checkpoint, const Complain& complain)
      : files_(files),
        complain_(complain),
        model_(std::make_shared<GgufModel>(describe_as_gguf(checkpoint.config, checkpoint.model, &files))) {
    for (const Path& path : files.paths) opened_.emplace(path, std::make_shared<const File>(File::open(path)));
    for (const GgufTensor& tensor : files.tensors) unused_.emplace(tensor.name, &tensor);
    for (auto& [name, matrix] : parameter_matrices(checkpoint.inventory, *model_))
      found_[name].matrix = std::move(matrix);
    for (const GgufEntry& entry : model_->entries) add(entry);
    for (const auto& [name, tensor] : unused_) {
      // These are an MTP layer, a scale that llama.cpp does not use, and a head beside a source's tied one.
      const bool is_draft = NamePattern(name).layer >= std::ssize(checkpoint.model.layers);
      if (is_draft || name.ends_with(".input_scale") || name == "output.weight") continue;
      fault(*tensor,
            fmt::format("llama.cpp's {} has no use for this tensor, as far as tare knows", model_->architecture));
    }
  }

  std::unordered_map<std::string, StoredRows> found() && { return std::move(found_); }

 private:
  void fault(const GgufTensor& tensor, const std::string& cause, const char* remedy = kConvertAgain) const {
    complain_({.file = tensor.file, .place = tensor.name, .cause = cause, .remedy = remedy});
  }

  const GgufTensor* take(const std::string& name) {
    const auto node = unused_.extract(name);
    return node ? node.mapped() : nullptr;
  }

  bool is_sound(const GgufEntry& entry, const GgufTensor* tensor) const {
    if (tensor == nullptr) {
      fault({.name = entry.name, .file = files_.paths[0]}, "this tensor is missing");
    } else if (without_ones(tensor->shape) != without_ones(entry.shape)) {
      fault(*tensor, fmt::format("its shape is {}, but the model's keys imply {}", format_shape(tensor->shape),
                                 format_shape(entry.shape)));
    } else if (!float_type_of(*tensor->type) && find_ggml_scheme(tensor->type->name) == nullptr) {
      throw Error({.file = tensor->file,
                   .place = tensor->name,
                   .cause = fmt::format("it has the type {}, {}", tensor->type->name, kUndecodedType),
                   .remedy = "choose a file whose types are floats or among " + names_of(ggml_types())});
    } else if (!entry.is_matrix && tensor->type->block > 1 && entry.shape.size() < 2) {
      fault(*tensor,
            fmt::format("it is stored as {}, but llama.cpp takes a vector only as floats", tensor->type->name));
    } else {
      return true;
    }
    return false;
  }

  std::vector<float> tensor_scales(const GgufEntry& entry) {
    std::vector<float> scales(entry.pieces.size(), 1);
    const GgufTensor* stored = entry.name.ends_with(".weight") && applies_tensor_scale(model_->architecture, entry)
                                   ? take(scale_tensor_name(entry.name))
                                   : nullptr;
    if (stored == nullptr) return scales;
    if (stored->type->name != "F32" || element_count(stored->shape) != std::ssize(scales)) {
      fault(*stored, fmt::format("it should hold {} in F32", counted(std::ssize(scales), "scale")));
    } else {
      opened_.at(stored->file)->read(stored->offset, std::as_writable_bytes(std::span(scales)));
    }
    return scales;
  }

  void add(const GgufEntry& entry) {
    const GgufTensor* tensor = take(entry.name);
    if (entry.pieces.empty() && (tensor == nullptr || entry.constant.empty())) return;
    const bool is_readable = is_sound(entry, tensor);
    const std::vector<float> scales = tensor_scales(entry);
    int64_t values = 0;
    for (size_t index = 0; index < entry.pieces.size(); ++index) {
      const GgufPiece& piece = entry.pieces[index];
      StoredRows& rows = found_.at(piece.tensor);
      rows.is_readable = rows.is_readable && is_readable;
      if (!is_readable) continue;
      const int64_t count = piece.rows * rows.matrix.cols;
      if ((piece.transposed ? count : rows.matrix.cols) % tensor->type->block != 0) {
        rows.is_readable = false;
        return fault(*tensor, fmt::format("it is stored as {}, whose blocks do not suit it", tensor->type->name));
      }
      rows.pieces.push_back({{model_, &piece},
                             opened_.at(tensor->file),
                             tensor->name,
                             tensor->type,
                             tensor->offset + tensor->type->bytes_of(values),
                             scales[index] / piece.factor});
      values += count;
    }
  }

  const GgufFiles& files_;
  const Complain& complain_;
  std::shared_ptr<const GgufModel> model_;
  std::unordered_map<std::string, std::shared_ptr<const File>> opened_;
  std::map<std::string, const GgufTensor*> unused_;
  std::unordered_map<std::string, StoredRows> found_;
};

// A tensor's bytes lie as transformers stores them, so a transposed matrix is made whole, an expert at a time.
TensorSet::Reader float_reader(const std::shared_ptr<const StoredRows>& stored, UnitReaders& units) {
  const MatrixSpec& matrix = stored->matrix;
  const int64_t element = dtype_bytes(stored->float_type());
  const int64_t row_bytes = matrix.cols * element;
  if (matrix.transposed) {
    const int64_t rows = matrix.expert_rows();
    return units.make(matrix.rows * row_bytes, rows * row_bytes, [=](int64_t expert, std::span<std::byte> bytes) {
      Buffer upright;
      stored->read_floats({expert * rows, rows}, upright.resize(std::ssize(bytes)).data());
      transpose(upright.bytes().data(), rows, stored->matrix.cols, element, bytes.data());
    });
  }
  return [=](int64_t offset, std::span<std::byte> bytes) {
    const int64_t first = offset / row_bytes;
    const Range rows{first, divide_up(offset + std::ssize(bytes), row_bytes) - first};
    if (rows.count * row_bytes == std::ssize(bytes)) return stored->read_floats(rows, bytes.data());
    Buffer whole;
    stored->read_floats(rows, whole.resize(rows.count * row_bytes).data());
    std::ranges::copy(whole.bytes().subspan(offset % row_bytes, bytes.size()), bytes.begin());
  };
}

std::shared_ptr<const PackedLinear> packed_linear_of(const std::shared_ptr<const StoredRows>& stored,
                                                     const std::shared_ptr<ReadingMemory>& memory) {
  const StoredPiece& first = stored->pieces[0];
  const MatrixSpec& matrix = stored->matrix;
  const TensorInfo codes{first.tensor, DType::kU8, {stored->stored_bytes()}, first.file->path()};
  auto linear = std::make_shared<PackedLinear>(PackedLinear{.matrix = matrix,
                                                            .scheme = *find_ggml_scheme(first.type->name),
                                                            .parts = {StoredPart{{Content::kCodes, codes}}},
                                                            .tensor_scale = first.scale,
                                                            .memory = memory});
  if (stored->has_codes()) {
    linear->read_blocks = [stored](Range rows, QuantizedTensor& out) { stored->read_codes(rows, out); };
  } else {
    linear->decode_flat = [stored](Range rows, Matrix out) {
      stored->read_floats(rows, reinterpret_cast<std::byte*>(out.data));
    };
  }
  return linear;
}

Field with_token_ids(const Field& config, const GgufFiles& files) {
  Json ids = JsonObject();
  for (const std::string name : {"bos_token_id", "eos_token_id"}) {
    if (const Field id = files.keys["tokenizer.ggml." + name]; id.present()) ids[name] = id.integer();
  }
  return config.with_defaults(ids);
}

}  // namespace

Checkpoint open_gguf(const Path& path, const GgufFiles& files, const Complain& complain) {
  const Field config = with_token_ids(config_from_gguf(files), files);
  Model model = declare_model(config);
  model.separate_experts();
  return open_gguf_as(path, files, config, std::move(model), complain);
}

Checkpoint open_gguf_as(const Path& path, const GgufFiles& files, const Field& config, Model model,
                        const Complain& complain) {
  model.draft_layers.clear();
  Checkpoint checkpoint{.folder = path, .config = config, .model = std::move(model)};
  checkpoint.inventory = checkpoint.model.inventory();
  checkpoint.inventory.carried_modules.clear();
  for (const Path& file : files.paths) checkpoint.weight_files.insert(file.filename());
  for (const GgufTensor& tensor : files.tensors) checkpoint.stored_bytes += tensor.bytes();
  Declaration& declaration = checkpoint.declarations.emplace_back(&gguf_layout(), files.paths[0]);
  declaration.mix = mix_of_file_type(files.keys["general.file_type"].integer_or(-1));

  std::unordered_map<std::string, StoredRows> found = PieceFinder(files, checkpoint, complain).found();
  TensorSet tensors(path);
  PackedSet packed;
  UnitReaders units;
  std::set<std::string> listed;
  const std::shared_ptr<ReadingMemory> memory = make_reading_memory();
  for (const Parameter& parameter : checkpoint.inventory.parameters) {
    const auto stored = std::make_shared<const StoredRows>(std::move(found.at(parameter.name)));
    if (!stored->is_readable) continue;
    const MatrixSpec& matrix = stored->matrix;
    tensors.add({parameter.name, stored->float_type(), parameter.shape, stored->pieces.at(0).file->path()},
                float_reader(stored, units));
    if (matrix.transposed || !stored->has_codes()) {
      const int64_t rows = matrix.transposed ? matrix.expert_rows() : matrix.bands()[0].count;
      checkpoint.reading_memory =
          std::max(checkpoint.reading_memory, 3 * rows * matrix.cols * dtype_bytes(stored->float_type()));
    }
    if (stored->pieces[0].type->block == 1 || matrix.weight_name() != parameter.name) continue;
    const Scheme& scheme =
        packed.linears.emplace(matrix.module, packed_linear_of(stored, memory)).first->second->scheme;
    const auto group = std::ranges::find(declaration.groups, scheme, &SchemeGroup::scheme);
    std::vector<std::string>& names =
        (group != declaration.groups.end() ? *group : declaration.groups.emplace_back(scheme)).targets;
    for (const StoredPiece& piece : stored->pieces) {
      if (listed.insert(piece.tensor).second) names.push_back(parent_of(piece.tensor));
    }
  }
  checkpoint.weights = std::make_unique<StoredWeights>(std::move(tensors), std::move(packed));
  return checkpoint;
}

}  // namespace tare
