#include "model/blocks/compressed_attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/sizes.h"
#include "kernels/attention.h"
#include "kernels/convert.h"
#include "kernels/gather.h"
#include "kernels/pooling.h"
#include "kernels/rows.h"
#include "model/pass.h"

namespace tare {
namespace {

Site unsplit_site(Role role, std::vector<MatrixSpec> linears, std::string fused = "") {
  return {.role = role, .linears = std::move(linears), .fused_module = std::move(fused), .split = Split::kNone};
}

// Pools runs of tokens into entries, for the attention or for its indexer.
struct Compressor {
  const CompressedAttention& block;
  Scope scope;
  int64_t size;
  int64_t first_column;  // Its values and then their scores start here in a token's row.

  int64_t width() const { return block.index.heads > 0 ? 2 * size : size; }
  Range values() const { return {first_column, block.run > 0 ? width() : 0}; }
  Range scores() const { return {values().end(), values().count}; }
  Site site() const {
    return unsplit_site(Role::kRouter,
                        {scope.linear("wkv", width(), scope.width), scope.linear("wgate", width(), scope.width)},
                        scope.name("fused_wkv_wgate"));
  }

  void declare(Inventory& inventory) const {
    inventory.add(site(), scope.input);
    inventory.parameters.push_back({scope.name("ape"), {block.run, width()}, true});
    block.norm.named("norm").declare(scope, size, inventory);
  }

  // The rows end with the runs of the entries, which count from `first`.
  void compress(Pass& pass, ConstMatrix rows, int64_t first, int64_t reach, Matrix entries) const {
    pool_runs(rows.with_cols(values()), rows.with_cols(scores()),
              {pass.weights().values(scope.name("ape")).data(), block.run, width()}, entries);
    block.norm.named("norm").apply(scope, size, pass, entries);
    block.rope.apply_at_steps(pass, entries.with_cols({size - block.rotary_size, block.rotary_size}), size,
                              first * block.run, block.run, reach);
  }
};

// The block's sites and compressors, with one layer's names. A token's row holds its key, and then their columns.
struct CompressedParts {
  Site inputs;
  Site queries;
  Site narrow_output;
  Site output;
  Site index_queries;
  Site index_weights;
  Compressor compressor;
  Compressor index_compressor;
  CacheSpec cache;

  CompressedParts(const CompressedAttention& block, const Scope& scope)
      : inputs(unsplit_site(
            Role::kLatentAttention,
            {scope.linear("wq_a", block.query_rank, scope.width), scope.linear("wkv", block.size, scope.width)},
            scope.name("fused_wqa_wkv"))),
        queries{Role::kLatentAttention, {scope.linear("wq_b", block.heads * block.size, block.query_rank)}},
        // Each group of its rows has other inputs, so it has no one Hessian.
        narrow_output{Role::kAbsorbed,
                      {scope.linear("wo_a", block.output_groups * block.output_rank,
                                    block.heads * block.size / block.output_groups)}},
        output{.role = Role::kLatentAttention,
               .linears = {scope.linear("wo_b", scope.width, block.output_groups * block.output_rank)},
               .split = Split::kInputs},
        index_queries(unsplit_site(
            Role::kSteering, {scope.linear("indexer.wq_b", block.index.heads * block.index.size, block.query_rank)})),
        index_weights(
            unsplit_site(Role::kRouter, {scope.linear("indexer.weights_proj", block.index.heads, scope.width)})),
        compressor{block, scope / "compressor", block.size, block.size},
        index_compressor{block, scope / "indexer.compressor", block.index.size, compressor.scores().end()},
        cache{.keys = scope.prefix, .values = scope.prefix, .has_scales = false} {}

  int64_t row_width() const { return index_compressor.scores().end(); }
};

// What a sequence remembers: its entries, and the rows of the tokens that a window or a run may still reach.
struct CompressedHistory {
  int64_t run;
  int64_t first_kept = 0;
  RowBuffer kept;
  RowBuffer entries;
  CachePages index_entries;

  CompressedHistory(int64_t own_run, int64_t index_size)
      : run(own_run), index_entries({1, index_size, index_size, true}) {}

  ConstMatrix rows(int64_t first, int64_t end) const {
    return kept.view().with_rows({first - first_kept, end - first});
  }
  int64_t entries_seen_at(int64_t position) const { return run > 0 ? (position + 1) / run : 0; }
  void truncate(int64_t length) {
    kept.keep({0, length - first_kept});
    entries.keep({0, entries_seen_at(length - 1)});
    index_entries.truncate(std::min(index_entries.length(), entries.rows()));
  }
};

// Takes some consecutive tokens of one sequence through the attention itself.
struct CompressedSequence {
  const CompressedAttention& block;
  const CompressedParts& parts;
  Pass& pass;
  CompressedHistory& history;
  Range positions;
  int64_t reach;

  Matrix rotary(Matrix heads, int64_t size) const {
    return heads.with_cols({size - block.rotary_size, heads.cols - size + block.rotary_size});
  }
  void cache(Matrix keys) const {
    pass.cache(parts.cache, rotary(keys, block.size), keys.with_cols({0, block.size - block.rotary_size}));
  }

  void add(Matrix rows) const {
    const Matrix keys = rows.with_cols({0, block.size});
    block.rope.apply(pass, rotary(keys, block.size), block.size, positions.first, reach);
    cache(keys);
    history.kept.append(rows);
    const int64_t first = history.entries.rows();
    const int64_t end = history.entries_seen_at(positions.end() - 1);
    if (end == first) return;
    const ConstMatrix runs = history.rows(std::max<int64_t>(first - 1, 0) * block.run, end * block.run);
    Pass::Scratch scratch(pass);
    const Matrix entries = scratch.matrix(end - first, block.size);
    parts.compressor.compress(pass, runs, first, reach, entries);
    cache(entries);
    history.entries.append(entries);
    if (block.index.heads == 0) return;
    const Matrix index_entries = scratch.matrix(end - first, block.index.size);
    parts.index_compressor.compress(pass, runs, first, reach, index_entries);
    history.index_entries.append(index_entries, index_entries);
  }

  bool chooses(int64_t position) const {
    return block.index.heads > 0 && history.entries_seen_at(position) > block.index.kept;
  }

  // Fills the rows of the tokens that choose. Tokens a run apart see one more entry each, as choose_keys() expects.
  void choose(ConstMatrix stream, ConstMatrix compressed, Matrix chosen) const {
    Pass::Scratch scratch(pass);
    const Matrix queries = scratch.matrix(stream.rows, block.index.heads * block.index.size);
    const Matrix weights = scratch.matrix(stream.rows, block.index.heads);
    pass.project(parts.index_queries, compressed, {queries});
    pass.project(parts.index_weights, stream, {weights});
    block.rope.apply(pass, rotary(queries, block.index.size), block.index.size, positions.first, reach);
    set_to_zero(chosen);
    const int64_t start = std::max(((block.index.kept + 1) * block.run) - 1 - positions.first, int64_t{0});
    for (int64_t first = start; first < std::min(start + block.run, stream.rows); ++first) {
      const int64_t count = ((stream.rows - 1 - first) / block.run) + 1;
      const auto spaced = [&](Matrix all) { return Matrix{all.row(first), count, all.cols, block.run * all.stride}; };
      CachePages seen = history.index_entries;
      seen.truncate(history.entries_seen_at(positions.first + first) + count - 1);
      choose_keys(spaced(queries), spaced(weights), seen, {.chosen = spaced(chosen)}, spaced(chosen));
    }
  }

  // The queries at `own` attend sparsely over a cache of padding, the entries and the recent tokens. The padding puts
  // the first query so far in that its list of keys is read. `chosen` is on the host.
  void attend_over(Range own, ConstMatrix queries, ConstMatrix chosen, AttentionShape shape, Matrix out) const {
    const int64_t entries = history.entries_seen_at(own.end() - 1);
    const int64_t first_key = std::max<int64_t>(own.first + 1 - block.window, 0);
    const int64_t listed =
        (block.index.heads > 0 ? std::min(entries, block.index.kept) : entries) + std::min(block.window, own.end());
    const int64_t padding = std::max<int64_t>(listed - entries - (own.first - first_key), 0);
    Pass::Scratch scratch(pass);
    const Matrix zeros = scratch.matrix(padding, block.size);
    set_to_zero(zeros);
    CachePages keys({1, block.size, block.size, true});
    for (const ConstMatrix some : {ConstMatrix(zeros), ConstMatrix(history.entries.view().with_rows({0, entries})),
                                   history.rows(first_key, own.end()).with_cols({0, block.size})}) {
      if (some.rows > 0) keys.append(some, some);
    }
    const Matrix lists = scratch.matrix(own.count, listed);
    fill_from_host(lists, [&](Matrix rows) {
      for (int64_t position = own.first; position < own.end(); ++position) {
        const int64_t recent = std::min(block.window, position + 1);
        const bool has_chosen = chooses(position);
        const int64_t count = has_chosen ? block.index.kept : history.entries_seen_at(position);
        float* next = std::fill_n(rows.row(position - own.first), listed - recent - count, -1.0F);
        for (int64_t i = 0; i < count; ++i) {
          *next++ = static_cast<float>(padding) +
                    (has_chosen ? chosen.row(position - positions.first)[i] : static_cast<float>(i));
        }
        std::iota(next, next + recent, static_cast<float>(padding + entries + position + 1 - recent - first_key));
      }
    });
    shape.chosen = lists;
    attend(queries, keys, shape, out);
  }

  // Rows are dropped in bulk, so that each is copied only a few times.
  void forget_before(int64_t settled) const {
    const int64_t needed = std::max(block.window, 2 * block.run);
    const int64_t first = std::min(settled, positions.end()) - needed;
    if (first - history.first_kept < needed) return;
    history.kept.keep({first - history.first_kept, positions.end() - first});
    history.first_kept = first;
  }
};

}  // namespace

void CompressedAttention::declare(const Scope& scope, Inventory& inventory) const {
  const CompressedParts parts(*this, scope);
  const Norm query_norm = norm.named("q_norm");
  const SharedAbsorber compressed = query_norm.absorber(scope);
  inventory.add(parts.inputs, scope.input);
  query_norm.declare(scope, query_rank, inventory);
  norm.named("kv_norm").declare(scope, size, inventory);
  inventory.add(parts.queries, compressed);
  if (run > 0) parts.compressor.declare(inventory);
  if (index.heads > 0) {
    parts.index_compressor.declare(inventory);
    inventory.add(parts.index_queries, compressed);
    inventory.add(parts.index_weights, scope.input);
  }
  inventory.parameters.push_back({scope.name("attn_sink"), {heads}, true});
  inventory.add(parts.narrow_output);
  inventory.add(parts.output, std::make_shared<Absorber>(rows_of(parts.narrow_output, 0, 0)));
  inventory.caches.push_back(parts.cache);
  inventory.head_counts.push_back({output_groups, 1});
  // Both buffers grow by doubling.
  inventory.state_per_sequence += 4 * std::max(window, 2 * run) * parts.row_width();
  if (run > 0) inventory.state_per_token[0] += divide_up((2 * size) + index.size, run);
}

void CompressedAttention::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in,
                                  Matrix out) const {
  constexpr int64_t kQueriesAtOnce = 128;  // A query is also multiplied by the recent keys of the others.
  const CompressedParts parts(*this, scope);
  Pass::Scratch scratch(pass);
  const Matrix compressed = scratch.matrix(in.rows, query_rank);
  const Matrix rows = scratch.matrix(in.rows, parts.row_width());
  const Matrix queries = scratch.matrix(in.rows, heads * size);
  pass.project(parts.inputs, in, {compressed, rows.with_cols({0, size})});
  norm.named("q_norm").apply(scope, query_rank, pass, compressed);
  norm.named("kv_norm").apply(scope, size, pass, rows.with_cols({0, size}));
  pass.project(parts.queries, compressed, {queries});
  normalize(queries, {.epsilon = static_cast<float>(norm.epsilon), .group = size}, queries);
  for (const Compressor* one : {&parts.compressor, &parts.index_compressor}) {
    if (one->values().count > 0)
      pass.project(one->site(), in, {rows.with_cols(one->values()), rows.with_cols(one->scores())});
  }

  const AttentionShape shape{.heads = heads,
                             .scale = 1 / std::sqrt(static_cast<float>(size)),
                             .sinks = pass.weights().values(scope.name("attn_sink"))};
  const Matrix mixed = scratch.matrix(in.rows, queries.cols);
  for (size_t which = 0; which < batch.sequences.size(); ++which) {
    const Range tokens = batch.sequences[which];
    CompressedHistory fresh(run, index.size);
    CompressedHistory& history =
        batch.states.empty() ? fresh : batch.states[which]->of<CompressedHistory>(scope.prefix, run, index.size);
    const int64_t first = batch.first_position(which);
    const CompressedSequence sequence{*this, parts, pass, history, {first, tokens.count}, batch.reach(which)};
    sequence.add(rows.with_rows(tokens));
    Pass::Scratch own(pass);
    ConstMatrix chosen;
    if (sequence.chooses(first + tokens.count - 1)) {
      const Matrix best = own.matrix(tokens.count, index.kept);
      sequence.choose(in.with_rows(tokens), compressed.with_rows(tokens), best);
      chosen = to_host(best, own.buffer());
    }
    rope.apply(pass, sequence.rotary(queries.with_rows(tokens), size), size, first, sequence.reach);
    for (const Range tile : cut(tokens.count, kQueriesAtOnce)) {
      sequence.attend_over({first + tile.first, tile.count}, queries.with_rows(tokens).with_rows(tile), chosen, shape,
                           mixed.with_rows(tokens).with_rows(tile));
    }
    // The values were rotated with the keys.
    rope.undo(pass, sequence.rotary(mixed.with_rows(tokens), size), size, first, sequence.reach);
    if (!batch.states.empty()) sequence.forget_before(batch.states[which]->settled());
  }

  const ConstMatrix narrowing = pass.weights().floats(parts.narrow_output.linears[0]);
  const Matrix narrow = scratch.matrix(in.rows, narrowing.rows);
  multiply_heads_by_transposed(output_groups, {mixed.with_cols({0, narrowing.cols}), narrowing.cols},
                               {narrowing.with_rows({0, output_rank}), output_rank * narrowing.stride},
                               {narrow.with_cols({0, output_rank}), output_rank});
  pass.project(parts.output, narrow, {out});
}

}  // namespace tare
