#include "model/blocks/indexer.h"

#include <algorithm>
#include <compare>
#include <numeric>
#include <vector>

#include "base/sizes.h"
#include "base/threads.h"
#include "kernels/algebra.h"
#include "kernels/rows.h"
#include "model/blocks/norm.h"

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

// Each key's is the sum over the heads of weight x relu(query . key), less factors that change no order.
std::vector<float> scores_of(ConstMatrix queries, ConstMatrix weights, const CachePages& pages, Range keys) {
  constexpr int64_t kPage = CachePages::kTokens;
  std::vector<float> scores(keys.count);
  std::vector<float> memory(queries.rows * kPage);
  for (int64_t first = keys.first; first < keys.end(); first = round_up(first + 1, kPage)) {
    const int64_t count = std::min(round_up(first + 1, kPage), keys.end()) - first;
    const Matrix products{memory.data(), queries.rows, count};
    multiply_by_transposed(queries, pages.keys(first / kPage, 0).with_rows({first % kPage, count}), products);
    activate(Activation::kRelu, {products.data, 1, products.rows * count});
    multiply(weights, products, {&scores[first - keys.first], 1, count});
  }
  return scores;
}

// Of two equal scores, the later key's wins.
void keep_best(const std::vector<float>& scores, int64_t first_key, std::span<float> chosen) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto last = order.begin() + std::ssize(chosen);
  std::nth_element(order.begin(), last, order.end(), [&](int32_t a, int32_t b) {
    const std::strong_ordering relation = std::strong_order(scores[a], scores[b]);
    return relation == std::strong_ordering::equal ? a > b : relation == std::strong_ordering::greater;
  });
  std::sort(order.begin(), last);
  std::transform(order.begin(), last, chosen.begin(), [&](int32_t key) { return static_cast<float>(first_key + key); });
}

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
    rope.apply(keys, size, first, batch.reach(index));
    CachePages own(parts.cache);
    CachePages& pages = batch.states.empty() ? own : batch.states[index]->of<CachePages>(scope.prefix, parts.cache);
    pages.append(keys, keys);
    if (!chooses) continue;

    const Matrix queries = scratch.matrix(sequence.count, heads * size);
    const Matrix weights = scratch.matrix(sequence.count, heads);
    pass.project(parts.queries, inputs.compressed.with_rows(sequence), {queries});
    pass.project(parts.weights, inputs.stream.with_rows(sequence), {weights});
    rope.apply(queries, size, first, batch.reach(index));
    parallel_for(sequence.count, 1, [&](int64_t row, int64_t /*end*/) {
      if (!shape.chooses(first + row)) return;
      const int64_t start = shape.first_seen(first + row);
      keep_best(scores_of({queries.row(row), heads, size}, weights.with_rows({row, 1}), pages,
                          {start, first + row + 1 - start}),
                start, {chosen.row(sequence.first + row), static_cast<size_t>(kept)});
    });
  }
}

}  // namespace tare
