// A tiny model with seeded random F32 weights that are held in memory.
#pragma once

#include <gmock/gmock.h>

#include "model/pass.h"
#include "support/tiny_checkpoint.h"

namespace tare {

class TinyModel final : public WeightSource {
 public:
  TinyModel(std::string_view family, std::string_view changes)
      : checkpoint_(TinyCheckpoint::random(tiny_config(family, changes), DType::kF32)),
        model_(declare_model(Field(checkpoint_.config, "config.json"))) {
    for (const auto& [name, tensor] : checkpoint_.tensors) infos_.push_back({name, tensor.dtype, tensor.shape});
  }

  const Model& model() const { return model_; }
  std::vector<float> values(const std::string& name) const { return checkpoint_.tensors.at(name).values(); }

  // Returns a row of logits for each of the batch's tokens, and advances its states.
  std::vector<float> logits(const Batch& batch, Pass& pass) const {
    Buffer memory;
    const Matrix rows = memory.matrix(batch.size(), model_.stream_width());
    model_.embed(pass, batch, rows);
    for (size_t index = 0; index < model_.layers.size(); ++index) {
      for (const Branch& branch : model_.layers[index]) branch.forward(model_.layer_scope(index), pass, batch, rows);
    }
    const Matrix stream = rows.with_cols({0, model_.width});
    model_.finish(pass, stream, stream);
    std::vector<float> logits(batch.size() * model_.vocabulary);
    pass.project({Role::kHead, {model_.head()}}, stream, {{logits.data(), batch.size(), model_.vocabulary}});
    for (size_t i = 0; i < batch.states.size(); ++i) batch.states[i]->advance(batch.sequences[i].count);
    return logits;
  }

  const std::vector<TensorInfo>& tensors() const override { return infos_; }
  const TensorInfo* find(const std::string& name) const override {
    const auto found = std::ranges::find(infos_, name, &TensorInfo::name);
    return found != infos_.end() ? &*found : nullptr;
  }
  const Path& folder() const override { return folder_; }
  void read_bytes(const std::string& name, int64_t offset, std::span<std::byte> bytes) const override {
    std::copy_n(checkpoint_.tensors.at(name).bytes.begin() + offset, bytes.size(), bytes.begin());
  }
  FloatRows read_rows(const MatrixSpec& matrix, Range rows, Buffer& buffer) const override {
    const std::byte* first = checkpoint_.tensors.at(matrix.weight_name()).bytes.data();
    const FloatRows stored = FloatRows{DType::kF32, first, matrix.rows, matrix.cols}.with_rows(rows);
    if (!matrix.transposed) return stored;
    std::byte* out = buffer.resize(std::ssize(stored.bytes())).data();
    transpose(stored.data, stored.cols, stored.rows, sizeof(float), out);  // The rows are one whole expert's.
    return {DType::kF32, out, stored.rows, stored.cols};
  }
  const Scheme* scheme_of(const MatrixSpec& /*matrix*/) const override { return nullptr; }
  void read_codes(const MatrixSpec& matrix, Range /*rows*/, QuantizedTensor& /*codes*/,
                  Buffer& /*scratch*/) const override {
    FAIL() << matrix.module << " is not quantized";
  }
  LinearScales read_scales(const MatrixSpec& /*matrix*/) const override { return {}; }
  std::optional<CacheRounding> cache_rounding(const CacheSpec& /*cache*/) const override { return std::nullopt; }

 private:
  TinyCheckpoint checkpoint_;
  Model model_;
  std::vector<TensorInfo> infos_;
  Path folder_;
};

inline Batch whole_sequence(const std::vector<int32_t>& tokens) { return {tokens, {{0, std::ssize(tokens)}}}; }

template <class Values>
auto is_close_to(const Values& expected) {
  return testing::Pointwise(testing::FloatNear(2e-4F), std::vector<float>(expected.begin(), expected.end()));
}

}  // namespace tare
