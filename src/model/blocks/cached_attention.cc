#include "model/blocks/cached_attention.h"
#include "model/pass.h"

#include "base/device.h"
#include "base/threads.h"

namespace tare {

void attend_batch(const std::string& module, const Batch& batch, const AttentionRows& rows, const CacheShape& cache,
                  const AttentionShape& shape, Matrix out, CacheUse use) {
  const auto attend_one = [&](int64_t index) {
    const Range sequence = batch.sequences[index];
    SequenceState* state = batch.states.empty() ? nullptr : batch.states[index];
    if (state == nullptr && attend_on_amx(rows.queries.with_rows(sequence), rows.keys.with_rows(sequence),
                                          rows.values.with_rows(sequence), cache, shape, out.with_rows(sequence))) {
      return;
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
  };
  // One token has too little work to share among threads, so sequences that are being decoded go side by side.
  const int64_t count = std::ssize(batch.sequences);
  if (current_device() == nullptr && !batch.states.empty() && batch.size() == count)
    return parallel_jobs(count, attend_one);
  for (int64_t index = 0; index < count; ++index) attend_one(index);
}

}  // namespace tare
