#include "model/blocks/latent_attention.h"

#include "model/blocks/cached_attention.h"
#include "model/operations.h"

namespace tare {
namespace {

// The block's sites, norms and cache, with one layer's names.
struct LatentParts {
  int64_t key_size;
  Site compress;  // This includes the queries' first linear, if they are compressed too.
  Site queries;
  Site expand;
  Site output;
  Norm query_norm;
  Norm latent_norm;
  CacheSpec cache;

  LatentParts(const LatentAttention& block, const Scope& scope) : key_size(block.plain_size + block.rotary_size) {
    constexpr Role kRole = Role::kLatentAttention;
    compress = {.role = kRole,
                .linears = {scope.linear("kv_a_proj_with_mqa", block.latent_rank + block.rotary_size, scope.width)},
                .bias = block.bias,
                .split = Split::kNone};
    queries = {kRole, {scope.linear("q_proj", block.heads * key_size, scope.width)}};
    if (block.query_rank > 0) {
      compress.linears.insert(compress.linears.begin(), scope.linear("q_a_proj", block.query_rank, scope.width));
      compress.fused_module = scope.name("fused_qkv_a_proj");
      queries = {kRole, {scope.linear("q_b_proj", block.heads * key_size, block.query_rank)}};
      query_norm = block.norm.named("q_a_layernorm");
    }
    expand = {Role::kAbsorbed,
              {scope.linear("kv_b_proj", block.heads * (block.plain_size + block.value_size), block.latent_rank)}};
    output = {.role = kRole,
              .linears = {scope.linear("o_proj", scope.width, block.heads * block.value_size)},
              .bias = block.bias,
              .split = Split::kInputs};
    latent_norm = block.norm.named("kv_a_layernorm");
    cache = {.keys = scope.prefix, .values = scope.prefix, .has_scales = false};
  }
};

CacheShape latent_cache(const LatentAttention& block) {
  return {1, block.latent_rank + block.rotary_size, block.latent_rank, true};
}

void attend_expanded(const LatentAttention& block, const LatentParts& parts, Pass& pass, const Batch& batch,
                     const AttentionShape& shape, ConstMatrix queries, ConstMatrix cached, Matrix mixed) {
  Pass::Scratch scratch(pass);
  const Matrix expanded = scratch.matrix(queries.rows, parts.expand.linears[0].rows);
  pass.project(parts.expand, cached.with_cols({0, block.latent_rank}), {expanded});
  const Matrix keys = scratch.matrix(queries.rows, queries.cols);
  // `expanded` holds each head's plain key and then its value. Every head's key ends with the one rotary key.
  const Range plain{0, block.plain_size};
  const int64_t per_head = block.plain_size + block.value_size;
  copy_heads(pass, block.heads, {expanded.with_cols(plain), per_head}, {keys.with_cols(plain), parts.key_size});
  copy_heads(pass, block.heads, {cached.with_cols({block.latent_rank, block.rotary_size}), 0},
             {keys.with_cols({plain.end(), block.rotary_size}), parts.key_size});
  copy_heads(pass, block.heads, {expanded.with_cols({plain.end(), block.value_size}), per_head},
             {mixed.with_cols({0, block.value_size}), block.value_size});
  attend_batch(pass, "", batch, {queries, keys, mixed}, {block.heads, parts.key_size, block.value_size}, shape, mixed);
}

// Gives the same result from the compressed vectors alone, by absorbing each head's expansion into its query and
// output.
void attend_compressed(const LatentAttention& block, const LatentParts& parts, Pass& pass, const Batch& batch,
                       const AttentionShape& shape, ConstMatrix queries, ConstMatrix cached, Matrix mixed) {
  Pass::Scratch scratch(pass);
  const ConstMatrix expansion = pass.weights().floats(parts.expand.linears[0]);
  const int64_t per_head = (block.plain_size + block.value_size) * expansion.stride;
  const Range plain{0, block.plain_size};
  const Range latent{0, block.latent_rank};
  const Matrix wide = scratch.matrix(queries.rows, block.heads * cached.cols);
  multiply_heads(block.heads, {queries.with_cols(plain), parts.key_size}, {expansion.with_rows(plain), per_head},
                 {wide.with_cols(latent), cached.cols});
  copy_heads(block.heads, {queries.with_cols({plain.end(), block.rotary_size}), parts.key_size},
             {wide.with_cols({latent.end(), block.rotary_size}), cached.cols});
  const Matrix latents = scratch.matrix(queries.rows, block.heads * block.latent_rank);
  attend_batch(pass, parts.cache.keys, batch, {wide, cached, cached}, latent_cache(block), shape, latents);
  multiply_heads_by_transposed(block.heads, {latents.with_cols(latent), block.latent_rank},
                               {expansion.with_rows({plain.end(), block.value_size}), per_head},
                               {mixed.with_cols({0, block.value_size}), block.value_size});
}

}  // namespace

void LatentAttention::declare(const Scope& scope, Inventory& inventory) const {
  const LatentParts parts(*this, scope);
  inventory.add(parts.compress, scope.input);
  parts.query_norm.declare(scope, query_rank, inventory);
  const SharedAbsorber query_input = query_rank > 0 ? parts.query_norm.absorber(scope) : scope.input;
  inventory.add(parts.queries, query_input);
  if (indexer) indexer->declare(scope / "indexer", query_input, inventory);
  parts.latent_norm.declare(scope, latent_rank, inventory);
  inventory.add(parts.expand);
  Absorber value_rows = rows_of(parts.expand, 0, plain_size);
  value_rows.head_size = value_size;
  value_rows.head_stride = plain_size + value_size;
  inventory.add(parts.output, std::make_shared<Absorber>(std::move(value_rows)));
  inventory.caches.push_back(parts.cache);
  inventory.state_per_token[window] += latent_cache(*this).floats_per_token();
  inventory.head_counts.push_back({heads, 1});
  inventory.buffers.push_back(scope.name("rotary_emb.inv_freq"));
}

void LatentAttention::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                              Matrix side) const {
  const LatentParts parts(*this, scope);
  Pass::Scratch scratch(pass);
  const Matrix queries = scratch.matrix(in.rows, heads * parts.key_size);
  const Matrix cached = scratch.matrix(in.rows, latent_rank + rotary_size);
  const Matrix compressed = scratch.matrix(in.rows, query_rank);
  if (query_rank > 0) {
    pass.project(parts.compress, in, {compressed, cached});
    parts.query_norm.apply(scope, query_rank, pass, compressed);
    pass.project(parts.queries, compressed, {queries});
  } else {
    pass.project(parts.compress, in, {cached});
    pass.project(parts.queries, in, {queries});
  }
  const Matrix latent = cached.with_cols({0, latent_rank});
  const Matrix rotary = cached.with_cols({latent_rank, rotary_size});
  parts.latent_norm.apply(scope, latent_rank, pass, latent);
  rope.apply(pass, batch, queries.with_cols({plain_size, queries.cols - plain_size}), parts.key_size);
  rope.apply(pass, batch, rotary, rotary_size);
  apply_query_gain(pass, batch, query_gain, queries);
  pass.cache(parts.cache, rotary, latent);

  AttentionShape shape{
      .heads = heads, .scale = static_cast<float>(scale), .window = window, .compute = pass.weights().compute()};
  Matrix chosen = side.with_cols({0, shared_keys});
  if (indexer) {
    if (shared_keys == 0) chosen = scratch.matrix(in.rows, indexer->kept);
    indexer->choose(scope / "indexer", pass, batch, {in, compressed}, shape, chosen);
  }
  shape.chosen = chosen;
  const Matrix mixed = scratch.matrix(in.rows, heads * value_size);
  (batch.states.empty() ? attend_expanded : attend_compressed)(*this, parts, pass, batch, shape, queries, cached,
                                                               mixed);
  pass.project(parts.output, mixed, {out});
}

}  // namespace tare
