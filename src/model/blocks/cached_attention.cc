#include "model/blocks/cached_attention.h"

namespace tare {

void attend_batch(const std::string& module, const Batch& batch, const AttentionRows& rows, const CacheShape& cache,
                  const AttentionShape& shape, Matrix out) {
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    SequenceState* state = batch.states.empty() ? nullptr : batch.states[index];
    CachePages own(cache);
    CachePages& pages = state != nullptr ? state->of<CachePages>(module, cache) : own;
    pages.append(rows.keys.with_rows(sequence), rows.values.with_rows(sequence));
    attend(rows.queries.with_rows(sequence), pages, shape, out.with_rows(sequence));
    if (state != nullptr) pages.forget_before(shape.first_seen(std::min(state->settled(), pages.length())));
  }
}

}  // namespace tare
