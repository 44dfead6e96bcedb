#include "layouts/gguf/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "base/lists.h"
#include "base/sizes.h"
#include "gguf/mixes.h"
#include "io/local_paths.h"
#include "io/model_files.h"
#include "layouts/gguf/pieces.h"
#include "text/gguf_vocabulary.h"
#include "text/modelfile.h"

namespace tare {
namespace {

// The name also goes into the files' names, and so into Ollama's Modelfile and users' commands.
std::string plain_model_name(const Path& folder) {
  constexpr size_t kLongest = 100;
  const Path real = real_path(folder);
  std::string name = last_component(repository_of(real).value_or(real)).substr(0, kLongest);
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '.' || letter == '_';
  };
  std::ranges::replace_if(name, std::not_fn(is_plain), '-');
  name.erase(0, name.find_first_not_of(".-"));
  return name.empty() ? "model" : name;
}

// Without a named mix, the file is called after the type that has the most weights.
std::string mix_name(const Plan& plan) {
  if (!plan.mix.empty()) return plan.mix;
  std::map<std::string_view, int64_t> weights;
  for (const Decision& decision : plan.decisions) {
    weights[decision.scheme != nullptr ? decision.scheme->name : dtype_name(decision.tensor.dtype)] +=
        element_count(decision.tensor.shape);
  }
  return std::string(std::ranges::max_element(weights, {}, [](const auto& type) { return type.second; })->first);
}

Json model_keys(const GgufModel& model, const Checkpoint& source, const std::string& mix,
                std::vector<std::string>& warnings) {
  Json keys = JsonObject{{"general.architecture", model.architecture},
                         {"general.file_type", file_type_of(mix)},
                         {"general.quantization_version", 2}};
  keys.update(model.keys);
  keys.update(gguf_tokenizer_keys(source.folder, source.config, source.model.vocabulary,
                                  plain_model_name(source.folder), warnings));
  if (!keys.contains("tokenizer.ggml.tokens")) keys[model.architecture + ".vocab_size"] = source.model.vocabulary;
  return keys;
}

// A tensor of the output, and the slots that fill it.
struct Slotted {
  GgufTensor tensor;
  std::vector<TensorInfo> slots;

  void add(const std::string& slot, int64_t bytes) { slots.push_back({slot, DType::kU8, {bytes}}); }
};

class Slotter {
 public:
  Slotter(const Plan& plan, GgufOutput& output) : plan_(plan), output_(output) {
    for (const Decision& decision : plan.decisions) decisions_.emplace(decision.tensor.name, &decision);
  }

  std::vector<Slotted> slot_all() && {
    for (const GgufEntry& entry : output_.model.entries) add(entry);
    for (Slotted& own : all_) {
      const int64_t bytes = own.tensor.bytes();
      if (bytes % kGgufAlignment != 0)
        add_constant(own, "padding", std::string(kGgufAlignment - (bytes % kGgufAlignment), '\0'));
    }
    return std::move(all_);
  }

 private:
  void add_constant(Slotted& own, std::string_view kind, std::string bytes) {
    own.add(fmt::format("{} {}", own.tensor.name, kind), std::ssize(bytes));
    output_.constants.emplace_back(own.slots.back().name, std::move(bytes));
  }

  void add(const GgufEntry& entry) {
    const Scheme* scheme = entry.pieces.empty() ? nullptr : decisions_.at(entry.pieces[0].tensor)->scheme;
    const DType floats = entry.is_matrix ? plan_.float_type : DType::kF32;
    const GgmlType* type = find_ggml_type(scheme != nullptr ? scheme->name : dtype_name(floats));
    Slotted own{{entry.name, type, entry.shape}};
    Slotted scales{{scale_tensor_name(entry.name), find_ggml_type("F32"), {std::ssize(entry.pieces)}}};
    if (entry.pieces.empty()) {
      add_constant(own, "values",
                   {reinterpret_cast<const char*>(entry.constant.data()), entry.constant.size() * sizeof(float)});
    }
    int64_t values = std::ssize(entry.constant);
    for (const GgufPiece& piece : entry.pieces) {
      const int64_t cols = output_.matrices.at(piece.tensor).cols;
      std::vector<GgufOutput::Place>& places = output_.places[piece.tensor];
      GgufOutput::Place place{&piece, type,
                              places.empty() ? piece.tensor : fmt::format("{} {}", piece.tensor, places.size())};
      own.add(place.slot, type->bytes_of(piece.rows * cols));
      if (scheme != nullptr && scheme->weights.tensor_scale)
        scales.add(place.scale_slot = place.slot + " scale", sizeof(float));
      places.push_back(std::move(place));
      values += piece.rows * cols;
      expect(decisions_.at(piece.tensor)->scheme == scheme);
    }
    expect(values == element_count(entry.shape));
    all_.push_back(std::move(own));
    if (!scales.slots.empty()) all_.push_back(std::move(scales));
  }

  const Plan& plan_;
  GgufOutput& output_;
  std::unordered_map<std::string_view, const Decision*> decisions_;
  std::vector<Slotted> all_;
};

// A file ends where the next tensor would not fit, as with llama-gguf-split.
std::vector<Range> split_tensors(const std::vector<Slotted>& all, int64_t shard_bytes) {
  std::vector<Range> files{{0, 0}};
  int64_t filled = 0;
  for (const Slotted& own : all) {
    if (shard_bytes > 0 && filled > 0 && filled + own.tensor.bytes() > shard_bytes) {
      files.push_back({files.back().end(), 0});
      filled = 0;
    }
    filled += own.tensor.bytes();
    ++files.back().count;
  }
  return files;
}

}  // namespace

GgufOutput::GgufOutput(const Plan& plan, const Checkpoint& source, int64_t shard_bytes)
    : model(describe_as_gguf(source.config, source.model)), matrices(parameter_matrices(source.inventory, model)) {
  const std::string mix = mix_name(plan);
  const std::string stem = fmt::format("{}-{}", plain_model_name(source.folder), mix);
  const std::vector<Slotted> all = Slotter(plan, *this).slot_all();
  const std::vector<Range> files = split_tensors(all, shard_bytes);
  for (const Range file : files) {
    const int64_t index = std::ssize(shards);
    Shard& shard = shards.emplace_back(gguf_file_name(stem, index, std::ssize(files)));
    GgufHeader header;
    if (index == 0) {
      header.keys = model_keys(model, source, mix, warnings);
      modelfile = ollama_modelfile(source.folder, source.config, shard.file, warnings);
      if (!source.weights->has_data()) warnings.clear();  // A dry run may see only a config.
    }
    if (files.size() > 1)
      header.keys.update(
          JsonObject{{"split.no", index}, {"split.count", files.size()}, {"split.tensors.count", all.size()}});
    for (const Slotted& own : std::span(all).subspan(file.first, file.count)) {
      header.tensors.push_back(own.tensor);
      header.tensors.back().file = shard.file;
      append(shard.tensors, own.slots);
    }
    shard.header = lay_out_gguf(header);
    append(tensors, header.tensors);
  }
}

}  // namespace tare
