#pragma once

#include "io/tensor_set.h"
#include "model/model.h"

namespace tare {

// Reconciles a model's names with a checkpoint's. Where engines take either spelling, as with a multimodal model's
// prefix, the model takes the checkpoint's; elsewhere the tensors get the one that engines need.
void reconcile_names(Model& model, TensorSet& tensors);

}  // namespace tare
