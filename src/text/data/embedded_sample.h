// A sample that comes as the decoder's inputs, such as a chat whose pictures have been through the model's tower. It is
// a safetensors file, which docs/data.md describes. The embeddings stay on disk until they are needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/matrix.h"
#include "io/safetensors.h"

namespace tare {

// What a model takes of such a sample.
struct EmbeddedShape {
  int64_t width = 0;
  int64_t deep_layers = 0;  // Each of this many first layers may have a further input added to its output.
};

class EmbeddedSample {
 public:
  // Checks the file against the model, and takes its first `most` tokens.
  EmbeddedSample(const Path& path, const EmbeddedShape& shape, int64_t vocabulary, int64_t most);

  const Path& path() const { return path_; }
  const std::string& fingerprint() const { return fingerprint_; }
  bool is_cut() const { return std::ssize(ids_) < length_; }

  bool has_ids() const { return has_ids_; }
  const std::vector<int32_t>& ids() const { return ids_; }  // They are all 0 if the file has none.

  // A position has 1 axis or, in multimodal RoPE, 3. This is 0 if the file has no positions.
  int64_t axes() const { return std::ssize(positions_) / length_; }
  int64_t position(int64_t axis, int64_t token) const { return positions_[(axis * length_) + token]; }

  int64_t deep_layers() const { return deep_.info.shape.empty() ? 0 : deep_.info.shape[0]; }
  // These read the rows of the first tokens.
  FloatRows read_embeddings(int64_t tokens, Buffer& buffer) const { return read(embeddings_, 0, tokens, buffer); }
  FloatRows read_deep_inputs(int64_t layer, int64_t tokens, Buffer& buffer) const {
    return read(deep_, layer * length_, tokens, buffer);
  }

 private:
  FloatRows read(const StoredTensor& tensor, int64_t first, int64_t rows, Buffer& buffer) const;

  Path path_;
  std::string fingerprint_;
  int64_t length_ = 0;
  StoredTensor embeddings_;
  StoredTensor deep_;
  bool has_ids_ = false;
  std::vector<int32_t> ids_;
  std::vector<int64_t> positions_;
};

}  // namespace tare
