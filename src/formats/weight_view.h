// The base of weight sources that present another source with some changes.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "formats/weight_source.h"

namespace tare {

// Forwards to its source, except for what a subclass overrides and for the changed vectors, which it holds as F32.
class WeightView : public WeightSource {
 public:
  explicit WeightView(const WeightSource& source) : source_(source) {}

  const std::vector<TensorInfo>& tensors() const override { return source_.tensors(); }
  const TensorInfo* find(const std::string& name) const override;
  const Path& folder() const override { return source_.folder(); }
  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override;
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override {
    return source_.read_rows(matrix, rows, buffer);
  }

  // Its matrices are floats, whatever the source stores.
  const Scheme* scheme_of(const MatrixSpec& /*matrix*/) const override { return nullptr; }
  void read_codes(const MatrixSpec& matrix, Range rows, QuantizedTensor& codes, Buffer& scratch) const override {
    source_.read_codes(matrix, rows, codes, scratch);
  }
  LinearScales read_scales(const MatrixSpec& matrix) const override { return source_.read_scales(matrix); }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& /*cache*/) const override { return std::nullopt; }

  // Replaces a bias or a norm's gain.
  void change_vector(const std::string& name, std::vector<float> values);
  bool changes_vector(const std::string& name) const { return vectors_.contains(name); }

 protected:
  const WeightSource& source() const { return source_; }
  void restore_vectors() { vectors_.clear(); }

 private:
  struct Vector {
    TensorInfo info;
    std::vector<float> values;
  };

  const WeightSource& source_;
  std::unordered_map<std::string, Vector> vectors_;
};

}  // namespace tare
