#include "model/blocks/indexer.h"

#include "model/blocks/norm.h"
#include "model/pass.h"

namespace tare {
namespace {

struct IndexerParts {
  Site queries;
  Site keys;
  Site weights;
  Norm key_norm = layer_norm(1e-6).named("k_norm");
  CacheShape cache;

  IndexerParts(const Indexer& block, const Scope& scope) : cache{1, block.size, block.size, true} {
    const auto site = [&](Role role, std::string_view module, int64_t outputs, int64_t inputs) {
      return Site{.role = role, .linears = {scope.linear(module, outputs, inputs)}, .split = Split::kNone};
    };
    queries = site(Role::kSteering, "wq_b", block.heads * block.size, block.query_rank);
    keys = site(Role::kRouter, "wk", block.size, scope.width);
    weights = site(Role::kRouter, "weights_proj", block.heads, scope.width);
  }
};

}  // namespace

void Indexer::declare(const Scope& scope, const SharedAbsorber& compressed, Inventory& inventory) const {
  const IndexerParts parts(*this, scope);
  inventory.add(parts.queries, compressed);
  inventory.add(parts.keys, scope.input);
  parts.key_norm.declare(scope, size, inventory);
  inventory.add(parts.weights, scope.input);
  inventory.state_per_token[0] += parts.cache.floats_per_token();
}

void Indexer::choose(const Scope& scope, Pass& pass, const Batch& batch, const Inputs& inputs, AttentionShape shape,
                     Matrix chosen) const {
  const IndexerParts parts(*this, scope);
  shape.chosen = chosen;
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    const int64_t first = batch.first_position(index);
    const bool chooses = shape.chooses(first + sequence.count - 1);
    if (!chooses && batch.states.empty()) continue;
    Pass::Scratch scratch(pass);
    const Matrix keys = scratch.matrix(sequence.count, size);
    pass.project(parts.keys, inputs.stream.with_rows(sequence), {keys});
    parts.key_norm.apply(scope, size, pass, keys);
    rope.apply(pass, keys, size, first, batch.reach(index));
    CachePages own(parts.cache);
    CachePages& pages = batch.states.empty() ? own : batch.states[index]->of<CachePages>(scope.prefix, parts.cache);
    pages.append(keys, keys);
    if (!chooses) continue;

    const Matrix queries = scratch.matrix(sequence.count, heads * size);
    const Matrix weights = scratch.matrix(sequence.count, heads);
    pass.project(parts.queries, inputs.compressed.with_rows(sequence), {queries});
    pass.project(parts.weights, inputs.stream.with_rows(sequence), {weights});
    rope.apply(pass, queries, size, first, batch.reach(index));
    choose_keys(queries, weights, pages, shape, chosen.with_rows(sequence));
  }
}

}  // namespace tare
