// Runs a model on the next tokens of sequences that have KV caches and recurrent states.
#pragma once

#include <span>

#include "eval/weight_cache.h"
#include "model/model.h"

namespace tare {

class Decoder {
 public:
  // See WeightCache for `room`.
  Decoder(const Model& model, const WeightSource& source, DType compute, int64_t& room)
      : model_(model), cache_(source, compute, room) {}

  const Model& model() const { return model_; }
  bool keeps_all_weights() const { return cache_.keeps_all(); }

  // Advances the batch's states, and returns what the head reads for each token, which is valid until the next call.
  // `tapped` gets the inputs of the layers in `taps`, side by side.
  ConstMatrix run(const Batch& batch, std::span<const int64_t> taps = {}, Matrix tapped = {});
  void logits(ConstMatrix states, Matrix out);

  // A draft head without its own embedding or head borrows the model's through these. No logit cap is applied.
  void look_up(std::span<const int32_t> tokens, Matrix out) { cache_.look_up(model_.embedding_matrix(), tokens, out); }
  void multiply_head(ConstMatrix states, Matrix out) { cache_.multiply_head(model_.head(), states, out); }

 private:
  const Model& model_;
  WeightCache cache_;
  Buffer stream_;
};

// Takes the stream through a layer. Each branch is one part in the cache.
void run_layer(const Layer& layer, const Scope& scope, WeightCache& cache, const Batch& batch, Matrix rows);
void advance_states(const Batch& batch);

}  // namespace tare
