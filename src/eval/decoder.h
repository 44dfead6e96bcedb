#pragma once

#include <span>

#include "eval/residence.h"
#include "model/model.h"

namespace tare {

// A model that continues sequences.
class Decoder {
 public:
  // See Residence for `room`.
  Decoder(const Model& model, const WeightSource& source, DType compute, int64_t& room)
      : model_(model), residence_(source, compute, room) {}

  const Model& model() const { return model_; }
  bool keeps_all_weights() const { return residence_.keeps_all(); }

  // Advances the batch's states, and gives what the head reads for each token, until the next call. `tapped` gets the
  // inputs of the layers in `taps`, side by side.
  ConstMatrix run(const Batch& batch, std::span<const int64_t> taps = {}, Matrix tapped = {});
  void logits(ConstMatrix states, Matrix out);

  // For a draft head that has none of its own: the tokens' rows of the embedding, and the head's bare product.
  void look_up(std::span<const int32_t> tokens, Matrix out);
  void multiply_head(ConstMatrix states, Matrix out) { residence_.multiply_head(model_.head(), states, out); }

 private:
  const Model& model_;
  Residence residence_;
  Buffer stream_;
};

// Takes the stream through a layer, with each branch as a part of the residence.
void run_layer(const Layer& layer, const Scope& scope, Residence& residence, const Batch& batch, Matrix rows);
void advance_states(const Batch& batch);

}  // namespace tare
