// RoPE as llama.cpp states it: a base, linear or YaRN scaling, an amplitude, and tensors that divide the frequencies.
#pragma once

#include <cstdint>
#include <vector>

#include "gguf/stored_model.h"
#include "model/blocks/rope.h"

namespace tare {

// `score_gain` is the factor by which a latent attention's scores exceed the usual ones, and 0 for any other attention.
void add_rope(const GgufArchitecture& architecture, const Rope& rope, int64_t context, double score_gain,
              GgufModel& described);

// Returns the context beyond which llama.cpp takes other factors of LongRoPE, or 0 if it never does.
int64_t long_rope_threshold(const GgufModel& described);

// Returns transformers' rope_parameters for heads of that size.
Json read_rope_parameters(const StoredModel& stored, int64_t head_size);
// Returns those of sliding layers, which have a base of their own and no scaling.
Json read_sliding_rope_parameters(const StoredModel& stored, int64_t head_size);
// Returns those of a latent attention, whose scores grow with the scaling.
Json read_latent_rope_parameters(const StoredModel& stored);
// Lists the stored tensors that those have taken in.
std::vector<GgufEntry> stored_rope_tensors(const StoredModel& stored);

}  // namespace tare
