#include "eval/decoder.h"

#include <algorithm>

#include "kernels/convert.h"
#include "kernels/rows.h"

namespace tare {

void run_layer(const Layer& layer, const Scope& scope, WeightCache& cache, const Batch& batch, Matrix rows) {
  for (size_t index = 0; index < layer.size(); ++index) {
    const Branch& branch = layer[index];
    cache.use(
        scope.name(std::to_string(index)), [&](Inventory& parts) { branch.declare(scope, parts); },
        [&](Pass& pass) {
          branch.forward(scope, pass, batch, rows);
          pass.require_finite(rows.with_cols({0, scope.width}), scope.prefix);
        });
  }
}

void advance_states(const Batch& batch) {
  for (size_t index = 0; index < batch.states.size(); ++index)
    batch.states[index]->advance(batch.sequences[index].count);
}

ConstMatrix Decoder::run(const Batch& batch, std::span<const int64_t> taps, Matrix tapped) {
  const auto declare_ends = [&](Inventory& parts) {
    parts = model_.inventory();
    std::erase_if(parts.sites, [](const Site& site) { return site.role != Role::kEmbedding; });
    parts.parameters.clear();
  };
  const Matrix rows = stream_.device_matrix(batch.size(), model_.stream_width());
  const Matrix stream = rows.with_cols({0, model_.width});
  cache_.use("", declare_ends, [&](Pass& pass) { model_.embed(pass, batch, rows); });
  for (int64_t index = 0; index < std::ssize(model_.layers); ++index) {
    if (const auto tap = std::ranges::find(taps, index); tap != taps.end()) {
      copy_into(stream, tapped.with_cols({(tap - taps.begin()) * model_.width, model_.width}));
    }
    run_layer(model_.layers[index], model_.layer_scope(index), cache_, batch, rows);
  }
  const Matrix states = rows.with_cols({0, model_.embedding_width});
  cache_.use("", declare_ends, [&](Pass& pass) { model_.finish(pass, stream, states); });
  advance_states(batch);
  return states;
}

void Decoder::logits(ConstMatrix states, Matrix out) {
  multiply_head(states, out);
  if (model_.logit_cap != 0) soft_cap(out, static_cast<float>(model_.logit_cap));
}

}  // namespace tare
