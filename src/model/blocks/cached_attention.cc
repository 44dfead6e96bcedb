#include "model/blocks/cached_attention.h"
#include "model/pass.h"

namespace tare {

void attend_batch(const std::string& module, const Batch& batch, const AttentionRows& rows, const CacheShape& cache,
                  const AttentionShape& shape, Matrix out, CacheUse use) {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    SequenceState* state = batch.states.empty() ? nullptr : batch.states[index];
    if (state == nullptr && attend_on_amx(rows.queries.with_rows(sequence), rows.keys.with_rows(sequence),
                                          rows.values.with_rows(sequence), cache, shape, out.with_rows(sequence))) {
      continue;
    }
    CachePages own(cache);
    CachePages& pages = state != nullptr ? state->of<CachePages>(module, cache) : own;
    const auto forget = [&] {
      if (state != nullptr) pages.forget_before(shape.first_seen(std::min(state->settled(), pages.length())));
    };
    if (use == CacheUse::kLent) forget();  // Only now are the borrowers done with the last pass.
    if (use != CacheUse::kBorrowed || state == nullptr) {
      pages.append(rows.keys.with_rows(sequence), rows.values.with_rows(sequence));
    }
    AttentionShape own_shape = shape;
    own_shape.chosen = shape.chosen.with_rows(sequence);
    attend(rows.queries.with_rows(sequence), pages, own_shape, out.with_rows(sequence));
    if (use == CacheUse::kOwn) forget();
  }
}

}  // namespace tare
