// A draft head is a small model that guesses the next tokens. At each position it takes the main model's hidden state
// and the token after it, and predicts the token after that. Its own state then stands in for the main model's.
#pragma once

#include <memory>
#include <vector>

#include "eval/decoder.h"
#include "io/field.h"

namespace tare {

class DraftHead {
 public:
  virtual ~DraftHead() = default;

  // Returns the main model's layers whose inputs it reads. With none, it reads what the main model's head does.
  virtual std::vector<int64_t> taps() const { return {}; }
  virtual int64_t width() const = 0;
  virtual int64_t vocabulary() const = 0;
  virtual int32_t token_of(int32_t index) const { return index; }

  // Makes the head's states from what it reads of the main model.
  virtual void read(ConstMatrix features, Matrix states) = 0;
  // Replaces each state by the next, and advances the batch's sequences.
  virtual void step(const Batch& batch, Matrix states) = 0;
  virtual void logits(ConstMatrix states, Matrix out) = 0;
};

// Opens the checkpoint's own layer for multi-token prediction, and throws an Error if it has none.
std::unique_ptr<DraftHead> open_mtp_head(Decoder& main, const WeightSource& source, DType compute, int64_t& room);

std::unique_ptr<DraftHead> open_eagle_head(Decoder& main, const Field& config, const WeightSource& source,
                                           int64_t window, DType compute, int64_t& room);

}  // namespace tare
