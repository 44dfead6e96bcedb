#include "text/data/embedded_sample.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/lists.h"
#include "io/fingerprint.h"
#include "io/indices.h"

namespace tare {
namespace {

constexpr int64_t kLongestEmbedded = 1 << 20;
constexpr int64_t kFarthestPosition = 1 << 24;  // RoPE takes a position as F32.

[[noreturn]] void refuse_embedded(const StoredTensor& tensor, const std::string& wanted) {
  throw Error({.file = tensor.info.file,
               .place = tensor.info.name,
               .cause = fmt::format("it is {} {}, but should be {}", dtype_name(tensor.info.dtype),
                                    format_shape(tensor.info.shape), wanted),
               .remedy = "make the sample with this model's own processor and tower"});
}

// Reads a tensor that has a row of `length` integers below `limit` for each of its axes.
std::vector<int64_t> read_embedded_integers(const File& file, const StoredTensor& tensor, int64_t length, int64_t axes,
                                            int64_t limit) {
  const TensorInfo& info = tensor.info;
  const std::string wanted = fmt::format("integers from 0 to {}, as [{}]{}", limit - 1, length,
                                         axes > 1 ? fmt::format(" or [{}, {}]", axes, length) : "");
  if (!is_index(info.dtype) || (info.shape != Shape{length} && info.shape != Shape{axes, length}))
    refuse_embedded(tensor, wanted);
  Buffer bytes;
  file.read(tensor.offset, bytes.resize(info.bytes()));
  std::vector<int64_t> values = widen_indices(info.dtype, bytes.bytes());
  if (std::ranges::min(values) < 0 || std::ranges::max(values) >= limit) refuse_embedded(tensor, wanted);
  return values;
}

}  // namespace

EmbeddedSample::EmbeddedSample(const Path& path, const EmbeddedShape& shape, int64_t vocabulary, int64_t most)
    : path_(path) {
  const File file = File::open(path);
  const std::vector<StoredTensor> tensors = read_header(file);
  const auto find = [&](std::string_view name) {
    const auto found = std::ranges::find_if(tensors, [&](const StoredTensor& one) { return one.info.name == name; });
    return found != tensors.end() ? &*found : nullptr;
  };
  const StoredTensor* embeddings = find("inputs_embeds");
  if (embeddings == nullptr) {
    throw Error({.file = path,
                 .cause = "it has no tensor named inputs_embeds",
                 .remedy = "save the decoder's inputs under that name"});
  }
  embeddings_ = *embeddings;
  length_ = embeddings_.info.shape.empty() ? 0 : embeddings_.info.shape[0];
  if (!is_plain_float(embeddings_.info.dtype) || embeddings_.info.shape != Shape{length_, shape.width} || length_ < 1 ||
      length_ > kLongestEmbedded) {
    refuse_embedded(embeddings_,
                    fmt::format("floats, as [tokens, {}] with 1 to {} tokens", shape.width, kLongestEmbedded));
  }
  if (const StoredTensor* deep = find("deepstack_embeds")) {
    if (shape.deep_layers == 0) refuse_embedded(*deep, "left out for this model");
    deep_ = *deep;
    if (!is_plain_float(deep_.info.dtype) || deep_.info.shape != Shape{deep_layers(), length_, shape.width} ||
        deep_layers() > shape.deep_layers) {
      refuse_embedded(deep_,
                      fmt::format("floats, as [at most {} layers, {}, {}]", shape.deep_layers, length_, shape.width));
    }
  }
  if (const StoredTensor* positions = find("position_ids"))
    positions_ = read_embedded_integers(file, *positions, length_, 3, kFarthestPosition);
  if (const StoredTensor* ids = find("input_ids")) {
    ids_ = mapped<int32_t>(read_embedded_integers(file, *ids, length_, 1, vocabulary), std::identity());
    has_ids_ = true;
  }
  ids_.resize(std::min(most, length_));
  Fingerprint contents;
  contents.add_file(path);
  fingerprint_ = contents.hex();
}

FloatRows EmbeddedSample::read(const StoredTensor& tensor, int64_t first, int64_t rows, Buffer& buffer) const {
  const int64_t width = tensor.info.shape.back();
  const int64_t row_bytes = width * dtype_bytes(tensor.info.dtype);
  File::open(path_).read(tensor.offset + (first * row_bytes), buffer.resize(rows * row_bytes));
  return {tensor.info.dtype, buffer.bytes().data(), rows, width};
}

}  // namespace tare
