#pragma once

#include <memory>
#include <utility>

#include "formats/weight_source.h"
#include "io/tensor_set.h"

namespace tare {

// A checkpoint of floats, and the part of any other that is not quantized.
class PlainSource : public WeightSource {
 public:
  explicit PlainSource(TensorSet shards) : shards_(std::move(shards)) {}

  const std::vector<TensorInfo>& tensors() const override { return shards_.tensors(); }
  const TensorInfo* find(const std::string& name) const override { return shards_.find(name); }
  const Path& folder() const override { return shards_.folder(); }

  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    shards_.read(name, offset, bytes);
  }
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override;

  bool is_quantized(const MatrixSpec& /*matrix*/) const override { return false; }
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes) const override;
  std::optional<StaticRounding> input_rounding(const MatrixSpec& /*matrix*/) const override { return std::nullopt; }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& /*cache*/) const override { return std::nullopt; }

 protected:
  const TensorSet& shards() const { return shards_; }
  // Rows of a stored matrix, or of its transpose. Of a stack, they are one expert's.
  void read_stored_rows(const std::string& name, bool transposed, Range rows, Buffer& buffer) const;

 private:
  TensorSet shards_;
  mutable Buffer unturned_;
};

}  // namespace tare
