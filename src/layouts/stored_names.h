// Reconciles the tensors that a checkpoint has with the names and forms that its family declares.
#pragma once

#include "io/field.h"
#include "io/tensor_set.h"
#include "model/model.h"

namespace tare {

bool has_module(std::span<const TensorInfo> tensors, const std::string& module);
// Whether the model is meant to predict tokens, and so needs a head.
bool is_for_generation(const Field& config, const Path& folder);

// Where engines take either spelling, as with a multimodal model's prefix, the model takes the checkpoint's. Elsewhere
// the tensors get the one that engines need. The names also tell whether the model has a head.
void reconcile_names(Model& model, const Field& config, TensorSet& tensors);

// Engines pass over a name that they do not know, and leave the weight that it was meant for untrained. Each of these
// complains of the first such tensor: one that has a training wrapper's name, or a weight's name behind a prefix.
void check_wrappers(const Model& model, const Field& config, const TensorSet& tensors, const Complain& complain);
void check_prefixed_names(const Inventory& inventory, const Field& config, const WeightSource& source,
                          const Complain& complain);

// llm-compressor may save experts under names that are not their family's, and that no engine looks for.
void check_expert_names(std::span<const ExpertGroup> groups, const TensorSet& tensors, const Complain& complain);
// Gives each expert its own codes and scales, where a maker has stacked FP8 experts that engines also take one by one.
void split_coded_stacks(std::span<const ExpertGroup> groups, TensorSet& tensors);
// Makes each group of experts read in its declared form. Returns the peak memory that reading takes, in bytes.
int64_t reshape_experts(std::span<const ExpertGroup> groups, TensorSet& tensors);

}  // namespace tare
