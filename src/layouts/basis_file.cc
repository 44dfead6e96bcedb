#include "layouts/basis_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/lists.h"
#include "io/fingerprint.h"
#include "io/shard_reader.h"
#include "io/shard_writer.h"

namespace tare {
namespace {

constexpr int64_t kBasisVersion = 1;

// A module's tensor. A vector is named by a hash of its bytes, so the experts that share one store it once.
struct Entry {
  int64_t version;
  int64_t outputs;
  int64_t inputs;
  int64_t input_rotation;
  LinearBasis::HeadRotation output_rotation;
  int64_t input_shifts;  // These three are 0 where there is no vector.
  int64_t input_divisors;
  int64_t output_factors;
};
using EntryWords = std::array<int64_t, sizeof(Entry) / sizeof(int64_t)>;

using Tensors = std::map<std::string, TensorSet::Tensor>;

void write_tensors(const Path& file, const Tensors& tensors) {
  ShardWriter writer(file.parent_path(),
                     {{file.filename(), mapped(tensors, [](const auto& named) { return named.second.info; })}});
  std::vector<std::byte> bytes;
  for (const auto& [name, tensor] : tensors) {
    bytes.resize(tensor.info.bytes());
    tensor.read(0, bytes);
    writer.write(name, 0, bytes);
  }
  writer.finish();
}

template <class Values>
void add_tensor(const std::string& name, DType dtype, const Values& values, Tensors& tensors) {
  const auto read = [values](int64_t /*offset*/, std::span<std::byte> bytes) {
    std::ranges::copy(std::as_bytes(std::span(values)), bytes.begin());
  };
  tensors.try_emplace(name, TensorInfo{name, dtype, {std::ssize(values)}}, read);
}

int64_t add_vector(const std::vector<float>& values, Tensors& tensors) {
  if (values.empty()) return 0;
  Fingerprint hash;
  hash.add(std::as_bytes(std::span(values)));
  const int64_t number = std::stoll(hash.hex().substr(0, 15), nullptr, 16) + 1;
  add_tensor(std::to_string(number), DType::kF32, values, tensors);
  return number;
}

bool rotates(int64_t size, int64_t channels) {
  return size > 0 && std::has_single_bit(static_cast<uint64_t>(size)) && channels % size == 0;
}

bool fits(const LinearBasis::HeadRotation& heads, int64_t rows) {
  if (!rotates(heads.size, heads.head_size) || heads.head_size <= 0 || heads.stride < heads.head_size) return false;
  if (heads.first < 0 || heads.first >= rows || heads.stride > rows) return false;
  return ((rows - heads.first - 1) % heads.stride) + 1 >= heads.head_size;
}

bool is_finite(const std::vector<float>& values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace

void write_bases(const Path& file, const Bases& bases) {
  Tensors tensors;
  for (const auto& [module, basis] : bases) {
    const Entry entry{kBasisVersion,
                      basis.outputs,
                      basis.inputs,
                      basis.input_rotation,
                      basis.output_rotation,
                      add_vector(basis.input_shifts, tensors),
                      add_vector(basis.input_divisors, tensors),
                      add_vector(basis.output_factors, tensors)};
    add_tensor(module, DType::kI64, std::bit_cast<EntryWords>(entry), tensors);
  }
  write_tensors(file, tensors);
}

void join_bases(std::span<const Path> parts, const Path& file) {
  Tensors tensors;
  for (const Path& part : parts) {
    for (const TensorSet::Tensor& tensor : read_shard(part)) tensors.emplace(tensor.info.name, tensor);
  }
  write_tensors(file, tensors);
}

BasisFile::BasisFile(const Path& file) : file_(file), tensors_(file.parent_path()) {
  for (TensorSet::Tensor& tensor : read_shard(file)) tensors_.add(std::move(tensor.info), std::move(tensor.read));
}

void BasisFile::refuse(const std::string& name) const {
  throw Error({.file = file_,
               .place = name,
               .cause = "it is damaged, of another model, or of a later version of tare",
               .remedy = "copy the checkpoint again, or upgrade tare"});
}

template <class Value>
std::vector<Value> BasisFile::vector(const std::string& name, DType dtype, int64_t size) const {
  if (name == "0") return {};
  const TensorInfo* tensor = tensors_.find(name);
  if (tensor == nullptr || tensor->dtype != dtype || tensor->shape != Shape{size}) refuse(name);
  std::vector<Value> values(size);
  tensors_.read(name, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

LinearBasis BasisFile::read(const std::string& module, int64_t outputs, int64_t inputs) const {
  if (tensors_.find(module) == nullptr) return {.inputs = inputs, .outputs = outputs};
  EntryWords words{};
  std::ranges::copy(vector<int64_t>(module, DType::kI64, std::ssize(words)), words.begin());
  const auto entry = std::bit_cast<Entry>(words);
  if (entry.version != kBasisVersion || entry.outputs != outputs || entry.inputs != inputs) refuse(module);
  LinearBasis basis{inputs,
                    entry.input_rotation,
                    vector<float>(std::to_string(entry.input_shifts), DType::kF32, inputs),
                    vector<float>(std::to_string(entry.input_divisors), DType::kF32, inputs),
                    outputs,
                    entry.output_rotation,
                    vector<float>(std::to_string(entry.output_factors), DType::kF32, outputs)};
  const bool is_sound = (basis.input_rotation == 0 || rotates(basis.input_rotation, inputs)) &&
                        (basis.output_rotation.size == 0 || fits(basis.output_rotation, outputs)) &&
                        is_finite(basis.input_shifts) && is_finite(basis.input_divisors) &&
                        is_finite(basis.output_factors);
  if (!is_sound) refuse(module);
  return basis;
}

}  // namespace tare
