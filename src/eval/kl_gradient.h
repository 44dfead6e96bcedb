// The loss of distillation: KL(source || model), summed over every token of a batch.
#pragma once

#include "eval/metrics.h"

namespace tare {

// Returns the sum, in nats. If `gradient` has rows, the sum's gradient by the model's final states is added to them.
double summed_kl(const FinalStates& model, const FinalStates& source, size_t batch, Matrix gradient = {});

// Bounds the bytes that it holds.
int64_t summed_kl_memory(const MatrixSpec& head, int64_t tokens);

}  // namespace tare
