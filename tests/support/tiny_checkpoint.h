// Seeded random checkpoints for any config that a family declares, and data to run them on.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "io/shard_reader.h"
#include "io/shard_writer.h"
#include "kernels/convert.h"
#include "model/family.h"

namespace tare {

// Every family so far reads these spellings. `changes` holds further members, which take precedence.
inline Json tiny_config(std::string_view family, std::string_view changes = "") {
  Json config = parse_json(R"({"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "ffn_dim": 48,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8,
      "max_position_embeddings": 64})",
                           JsonSyntax::kStrict, "tiny config");
  config["model_type"] = family;
  const Json changed = parse_json(fmt::format("{{{}}}", changes), JsonSyntax::kLenient, "changes");
  for (const auto& [key, value] : changed.get_ref<const JsonObject&>()) {
    config.erase(key);  // Stored resume states depend on the order of the keys.
    config[key] = value;
  }
  return config;
}

struct TinyTensor {
  DType dtype = DType::kF32;
  Shape shape;
  std::vector<std::byte> bytes;

  static TinyTensor of(const std::vector<float>& values, const Shape& shape, DType dtype = DType::kF32) {
    Buffer buffer;
    const auto stored = convert(as_rows(values.data(), 1, std::ssize(values)), dtype, buffer).bytes();
    return {dtype, shape, {stored.begin(), stored.end()}};
  }

  std::vector<float> values() const {
    std::vector<float> wide(element_count(shape));
    widen_into({dtype, bytes.data(), 1, std::ssize(wide)}, {wide.data(), 1, std::ssize(wide)});
    return wide;
  }

  void set_last(float value) {
    std::vector<float> changed = values();
    changed.back() = value;
    *this = of(changed, shape, dtype);
  }

  bool operator==(const TinyTensor&) const = default;
};

// A whole checkpoint in memory, for a test to change before it is written or to look at after it is read.
struct TinyCheckpoint {
  Json config;
  std::map<std::string, TinyTensor> tensors;

  // Norms' weights lie about 1, and products keep their input's size.
  static TinyCheckpoint random(const Json& config, DType dtype = DType::kBf16, unsigned seed = 1) {
    TinyCheckpoint checkpoint{config};
    std::mt19937 generator(seed);
    std::normal_distribution<float> normal;
    for (const Parameter& parameter : declare_model(Field(config, "config.json")).inventory().parameters) {
      const bool is_vector = parameter.shape.size() == 1;
      const float mean = is_vector && parameter.name.ends_with(".weight") ? 1 : 0;
      const float spread = is_vector ? 0.1F : 1 / std::sqrt(static_cast<float>(parameter.shape.back()));
      std::vector<float> values(element_count(parameter.shape));
      for (float& value : values) value = mean + (spread * normal(generator));
      checkpoint.tensors[parameter.name] = TinyTensor::of(values, parameter.shape, dtype);
    }
    return checkpoint;
  }

  static TinyCheckpoint read(const Path& folder) {
    TinyCheckpoint checkpoint{Field::read(folder / "config.json").json()};
    const TensorSet shards = read_shards(folder);
    for (const TensorInfo& info : shards.tensors()) {
      TinyTensor& tensor = checkpoint.tensors[info.name];
      tensor = {info.dtype, info.shape, std::vector<std::byte>(info.bytes())};
      shards.read(info.name, 0, tensor.bytes);
    }
    return checkpoint;
  }

  // Replaces the folder.
  Path write(const Path& folder, int64_t shard_bytes = kGiB) const {
    remove_path(folder);
    make_folders(folder);
    std::vector<TensorInfo> infos;
    infos.reserve(tensors.size());
    for (const auto& [name, tensor] : tensors) infos.push_back({name, tensor.dtype, tensor.shape});
    ShardWriter writer(folder, plan_shards(infos, shard_bytes));
    for (const auto& [name, tensor] : tensors) writer.write(name, 0, tensor.bytes);
    writer.finish();
    write_file(folder / "config.json", dump_json(config, 2));
    return folder;
  }

  float scalar(const std::string& name) const { return tensors.at(name).values().at(0); }
};

using TokenWindows = std::vector<std::vector<int32_t>>;

inline TokenWindows random_windows(const std::vector<int64_t>& lengths, int32_t vocabulary = 96, unsigned seed = 1) {
  std::mt19937 generator(seed);
  TokenWindows windows;
  for (const int64_t length : lengths) {
    for (int32_t& token : windows.emplace_back(length)) token = static_cast<int32_t>(generator() % vocabulary);
  }
  return windows;
}

// As JSON lines of input_ids, which need no tokenizer.
inline Path write_windows(const Path& file, const TokenWindows& windows) {
  std::string lines;
  for (const auto& window : windows) lines += fmt::format("{{\"input_ids\": [{}]}}\n", fmt::join(window, ", "));
  write_file(file, lines);
  return file;
}

// All that lies below a folder, hidden or not, by relative name. A folder's contents are empty.
inline std::map<std::string, std::string> files_in(const Path& folder) {
  std::map<std::string, std::string> files;
  for (const Path& entry : std::filesystem::recursive_directory_iterator(folder)) {
    files[entry.lexically_relative(folder)] = is_file(entry) ? read_file(entry, kGiB) : "";
  }
  return files;
}

// The files of an output that the same-bytes promise covers.
inline std::map<std::string, std::string> repeatable_files_in(const Path& folder) {
  std::map<std::string, std::string> files = files_in(folder);
  for (const char* report : {"tare_report.json", "tare_report.html", "QUANTIZATION.md", "README.md"})
    files.erase(report);
  return files;
}

}  // namespace tare
