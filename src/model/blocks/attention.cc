#include "model/blocks/attention.h"

#include <cmath>

#include "model/operations.h"

namespace tare {
namespace {

bool borrows(const Attention& block) { return block.cache_use == CacheUse::kBorrowed; }

Site input_site(const Attention& block, const Scope& scope) {
  const int64_t queries = block.heads.queries * block.heads.size * (block.gated ? 2 : 1);
  const int64_t keys = block.heads.keys * block.heads.size;
  const auto linear = [&](size_t member, int64_t outputs) {
    const int64_t inputs = block.input_width > 0 ? block.input_width : scope.width;
    return scope.linear(block.input_modules[member], outputs, inputs, block.transposed);
  };
  if (block.input_modules.size() == 1) return {Role::kAttention, {linear(0, queries + (2 * keys))}, block.input_bias};
  if (borrows(block)) return {Role::kAttention, {linear(0, queries)}, block.input_bias};
  Site site{Role::kAttention, {linear(0, queries), linear(1, keys)}, block.input_bias, scope.name("qkv_proj")};
  if (block.keys_as_values) {
    site.unstored_member = linear(2, keys).module;
  } else {
    site.linears.push_back(linear(2, keys));
  }
  return site;
}

Site output_site(const Attention& block, const Scope& scope) {
  return {Role::kAttention,
          {scope.linear(block.output_module, scope.width, block.heads.queries * block.heads.size, block.transposed)},
          block.output_bias,
          "",
          Split::kInputs};
}

int64_t norm_size(const Attention& block, int64_t heads) {
  return block.heads.size * (block.norm_across_heads ? heads : 1);
}

// A shared cache needs the same scales in every layer that reads it, and vLLM loads none for a borrower.
CacheSpec cache_of(const Attention& block, const Scope& scope) {
  return {scope.name(block.cache_modules.keys), scope.name(block.cache_modules.values), block.heads.size,
          block.cache_use == CacheUse::kOwn};
}

CacheShape cache_shape(const Heads& heads) { return {heads.keys, heads.size, heads.size}; }

SharedAbsorber value_rows(const Attention& block, const Scope& scope) {
  if (block.clip != 0 || block.value_norm || block.keys_as_values || block.cache_use != CacheUse::kOwn) return nullptr;
  const Site site = input_site(block, scope);
  Absorber rows =
      rows_of(site, site.linears.size() - 1, site.linears.back().rows - (block.heads.keys * block.heads.size));
  rows.head_size = rows.head_stride = block.heads.size;
  rows.repeats = block.heads.queries / block.heads.keys;
  rows.cache = cache_of(block, scope).values;
  rows.passes_shifts = !block.sinks && !block.gated;  // With either, the values' weights sum to less than 1.
  rows.gated = block.gated;
  return std::make_shared<Absorber>(std::move(rows));
}

// Each token's row holds its queries, keys and values. Any gates lie apart.
struct Projected {
  Matrix all;
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix gates;

  Projected(const Attention& block, Pass::Scratch& scratch, int64_t tokens) {
    const int64_t query_width = block.heads.queries * block.heads.size;
    const int64_t key_width = block.heads.keys * block.heads.size;
    all = scratch.matrix(tokens, query_width + (2 * key_width));
    queries = all.with_cols({0, query_width});
    keys = all.with_cols({query_width, key_width});
    values = all.with_cols({query_width + key_width, key_width});
    if (block.gated) gates = scratch.matrix(tokens, query_width);
  }
};

void project_inputs(const Attention& block, const Scope& scope, Pass& pass, ConstMatrix in, const Projected& out) {
  const Site site = input_site(block, scope);
  Pass::Scratch scratch(pass);
  const Matrix queries = block.gated ? scratch.matrix(in.rows, 2 * out.queries.cols) : out.queries;
  if (site.linears.size() == 3) {
    pass.project(site, in, {queries, out.keys, out.values});
  } else if (site.linears.size() == 2) {
    pass.project(site, in, {queries, out.keys});
    copy_into(pass, out.keys, out.values);
  } else {
    pass.project(site, in, {borrows(block) ? queries : out.all});
  }
  if (block.gated) {
    const int64_t size = block.heads.size;
    copy_heads(pass, block.heads.queries, {queries.with_cols({0, size}), 2 * size},
               {out.queries.with_cols({0, size}), size});
    copy_heads(pass, block.heads.queries, {queries.with_cols({size, size}), 2 * size},
               {out.gates.with_cols({0, size}), size});
  }
  scale_by(pass, static_cast<float>(block.key_scale), out.keys);
  if (block.clip != 0) clip(pass, out.all, static_cast<float>(block.clip));
}

void normalize_and_rotate(const Attention& block, const Scope& scope, Pass& pass, const Batch& batch,
                          const Projected& rows) {
  const Matrix rotated = rows.all.with_cols({0, rows.queries.cols + (borrows(block) ? 0 : rows.keys.cols)});
  const auto normalize = [&] {
    block.query_norm.apply(scope, norm_size(block, block.heads.queries), pass, rows.queries);
    if (borrows(block)) return;
    block.key_norm.apply(scope, norm_size(block, block.heads.keys), pass, rows.keys);
    block.value_norm.apply(scope, block.heads.size, pass, rows.values);
  };
  if (!block.norm_after_rope) normalize();
  block.rope.apply(pass, batch, rotated, block.heads.size);
  apply_query_gain(pass, batch, block.query_gain, rows.queries);
  if (block.norm_after_rope) normalize();
}

}  // namespace

void Attention::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  inventory.add(output_site(*this, scope), value_rows(*this, scope));
  query_norm.declare(scope, norm_size(*this, heads.queries), inventory);
  if (sinks) inventory.parameters.push_back({scope.name("sinks"), {heads.queries}});
  inventory.head_counts.push_back({heads.queries, heads.keys});
  for (const std::string& buffer : buffers) inventory.buffers.push_back(scope.name(buffer));
  if (borrows(*this)) return;
  key_norm.declare(scope, norm_size(*this, heads.keys), inventory);
  value_norm.declare(scope, heads.size, inventory);
  inventory.caches.push_back(cache_of(*this, scope));
  inventory.state_per_token[window > 0 ? window : chunk] += cache_shape(heads).floats_per_token();
}

void Attention::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out,
                        Matrix side) const {
  Pass::Scratch scratch(pass);
  const Projected rows(*this, scratch, in.rows);
  project_inputs(*this, scope, pass, in, rows);
  normalize_and_rotate(*this, scope, pass, batch, rows);
  const Matrix cached = rows.all.with_cols({rows.queries.cols, 2 * rows.keys.cols});
  if (borrows(*this)) {
    copy_into(pass, side.with_cols({first_side_column, cached.cols}), cached);
  } else {
    pass.cache(cache_of(*this, scope), rows.keys, rows.values);
  }
  pass.query(cache_of(*this, scope), rows.queries);
  if (cache_use == CacheUse::kLent) copy_into(pass, cached, side.with_cols({first_side_column, cached.cols}));

  const AttentionShape shape{.heads = heads.queries,
                             .scale = static_cast<float>(scale != 0 ? scale : 1 / std::sqrt(heads.size)),
                             .window = window,
                             .chunk = chunk,
                             .cap = static_cast<float>(cap),
                             .sinks = sinks ? pass.weights().values(scope.name("sinks")) : std::span<const float>(),
                             .slopes = slopes,
                             .compute = pass.weights().compute()};
  const Matrix mixed = scratch.matrix(in.rows, rows.queries.cols);
  const std::string cache_name =
      cache_use == CacheUse::kOwn ? scope.prefix : "shared " + std::to_string(first_side_column);
  attend_batch(pass, cache_name, batch, {rows.queries, rows.keys, rows.values}, cache_shape(heads), shape, mixed,
               cache_use);
  if (gated) apply_sigmoid_gates(pass, rows.gates, mixed);
  pass.project(output_site(*this, scope), mixed, {out});
}

}  // namespace tare
