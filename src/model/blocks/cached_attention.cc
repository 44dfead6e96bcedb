#include "model/blocks/cached_attention.h"

#include <array>

#include "base/lists.h"
#include "kernels/convert.h"
#include "kernels/rows.h"
#include "model/pass.h"
#include "model/tape.h"

namespace tare {
namespace {

void note_attention(Pass& pass, const Batch& batch, const AttentionRows& rows, const CacheShape& cache,
                    const AttentionShape& shape, Matrix out) {
  expect(batch.states.empty());
  Tape* const tape = pass.tape();
  // The outputs may take the values' place.
  tape->note([=, &pass, sequences = batch.sequences, values = tape->copy_of(rows.values),
              sinks = std::vector(shape.sinks.begin(), shape.sinks.end())] {
    AttentionShape own_shape = shape;
    own_shape.sinks = sinks;
    Pass::Scratch scratch(pass);
    const Matrix gradient = scratch.matrix(out.rows, out.cols);
    copy_into(tape->gradient(out), gradient);
    set_to_zero(tape->gradient(out));
    attend_backward({rows.queries, rows.keys, values}, sequences, cache, own_shape, gradient,
                    {tape->gradient(rows.queries), tape->gradient(rows.keys), tape->gradient(rows.values)});
  });
}

}  // namespace

void attend_batch(Pass& pass, const std::string& module, const Batch& batch, const AttentionRows& rows,
                  const CacheShape& cache, const AttentionShape& shape, Matrix out, CacheUse use) {
  if (pass.tape() != nullptr) note_attention(pass, batch, rows, cache, shape, out);
  // Takes one sequence, or several that have a token each.
  const auto attend_over = [&](std::span<CachePages* const> caches, Range tokens, bool appends) {
    const ConstMatrix keys = rows.keys.with_rows(tokens);
    const ConstMatrix values = rows.values.with_rows(tokens);
    AttentionShape own_shape = shape;
    own_shape.chosen = shape.chosen.with_rows(tokens);
    if (caches.size() > 1) {
      if (appends) CachePages::append_to_each(caches, keys, values);
      return attend_last_tokens(rows.queries.with_rows(tokens), caches, own_shape, out.with_rows(tokens));
    }
    if (appends) caches[0]->append(keys, values);
    attend(rows.queries.with_rows(tokens), *caches[0], own_shape, out.with_rows(tokens));
  };
  if (batch.states.empty()) {
    for (const Range tokens : batch.sequences) {
      if (attend_on_amx(rows.queries.with_rows(tokens), rows.keys.with_rows(tokens), rows.values.with_rows(tokens),
                        cache, shape, out.with_rows(tokens))) {
        continue;
      }
      CachePages own(cache);
      attend_over(std::array{&own}, tokens, true);
    }
    return;
  }

  const std::vector<CachePages*> caches =
      mapped(batch.states, [&](SequenceState* state) { return &state->of<CachePages>(module, cache); });
  const auto forget = [&](size_t index) {
    caches[index]->forget_before(shape.first_seen(std::min(batch.states[index]->settled(), caches[index]->length())));
  };
  for (size_t first = 0, end = 1; first < caches.size(); first = end++) {
    while (end < caches.size() && batch.sequences[first].count == 1 && batch.sequences[end].count == 1) ++end;
    // Only now are the borrowers done with the last pass.
    for (size_t index = first; index < end && use == CacheUse::kLent; ++index) forget(index);
    const int64_t start = batch.sequences[first].first;
    attend_over(std::span(caches).subspan(first, end - first), {start, batch.sequences[end - 1].end() - start},
                use != CacheUse::kBorrowed);
    for (size_t index = first; index < end && use == CacheUse::kOwn; ++index) forget(index);
  }
}

}  // namespace tare
