#include "model/blocks/attention.h"

#include <cmath>

#include "kernels/rows.h"
#include "model/blocks/cached_attention.h"

namespace tare {
namespace {

Site input_site(const Attention& block, const Scope& scope) {
  const int64_t queries = block.heads.queries * block.heads.size;
  const int64_t keys = block.heads.keys * block.heads.size;
  const auto linear = [&](size_t member, int64_t outputs) {
    const int64_t inputs = block.input_width > 0 ? block.input_width : scope.width;
    return scope.linear(block.input_modules[member], outputs, inputs, block.transposed);
  };
  if (block.input_modules.size() == 1) return {Role::kAttention, {linear(0, queries + (2 * keys))}, block.input_bias};
  return {Role::kAttention,
          {linear(0, queries), linear(1, keys), linear(2, keys)},
          block.input_bias,
          scope.name("qkv_proj")};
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

CacheSpec cache_of(const Attention& block, const Scope& scope) {
  return {scope.name(block.cache_modules.keys), scope.name(block.cache_modules.values), block.heads.size};
}

CacheShape cache_shape(const Heads& heads) { return {heads.keys, heads.size, heads.size}; }

SharedAbsorber value_rows(const Attention& block, const Scope& scope) {
  if (block.clip != 0) return nullptr;
  const Site site = input_site(block, scope);
  Absorber rows =
      rows_of(site, site.linears.size() - 1, site.linears.back().rows - (block.heads.keys * block.heads.size));
  rows.head_size = rows.head_stride = block.heads.size;
  rows.repeats = block.heads.queries / block.heads.keys;
  rows.cache = cache_of(block, scope).values;
  rows.passes_shifts = !block.sinks;  // With sinks, the values' weights sum to less than 1.
  return std::make_shared<Absorber>(std::move(rows));
}

}  // namespace

void Attention::declare(const Scope& scope, Inventory& inventory) const {
  inventory.add(input_site(*this, scope), scope.input);
  inventory.add(output_site(*this, scope), value_rows(*this, scope));
  query_norm.declare(scope, norm_size(*this, heads.queries), inventory);
  key_norm.declare(scope, norm_size(*this, heads.keys), inventory);
  if (sinks) inventory.parameters.push_back({scope.name("sinks"), {heads.queries}});
  inventory.head_counts.push_back({heads.queries, heads.keys});
  inventory.caches.push_back(cache_of(*this, scope));
  inventory.state_per_token[window > 0 ? window : chunk] += cache_shape(heads).floats_per_token();
  for (const std::string& buffer : buffers) inventory.buffers.push_back(scope.name(buffer));
}

void Attention::forward(const Scope& scope, Pass& pass, const Batch& batch, ConstMatrix in, Matrix out) const {
  Pass::Scratch scratch(pass);
  const int64_t query_width = heads.queries * heads.size;
  const int64_t key_width = heads.keys * heads.size;
  const Matrix all = scratch.matrix(in.rows, query_width + (2 * key_width));
  const Matrix queries = all.with_cols({0, query_width});
  const Matrix keys = all.with_cols({query_width, key_width});
  const Matrix values = all.with_cols({query_width + key_width, key_width});
  if (input_modules.size() == 1) {
    pass.project(input_site(*this, scope), in, {all});
  } else {
    pass.project(input_site(*this, scope), in, {queries, keys, values});
  }
  if (clip != 0) tare::clip(all, static_cast<float>(clip));
  const auto normalize = [&] {
    query_norm.apply(scope, norm_size(*this, heads.queries), pass, queries);
    key_norm.apply(scope, norm_size(*this, heads.keys), pass, keys);
  };
  if (!norm_after_rope) normalize();
  for (size_t index = 0; index < batch.sequences.size(); ++index) {
    const Range sequence = batch.sequences[index];
    const int64_t first = batch.first_position(index);
    rope.apply(all.with_rows(sequence).with_cols({0, query_width + key_width}), heads.size, first, batch.reach(index));
    for (int64_t row = 0; query_gain && row < sequence.count; ++row) {
      scale_and_shift(queries.with_rows({sequence.first + row, 1}), query_gain(first + row), {});
    }
  }
  if (norm_after_rope) normalize();
  pass.cache(cache_of(*this, scope), keys, values);

  const AttentionShape shape{.heads = heads.queries,
                             .scale = static_cast<float>(scale != 0 ? scale : 1 / std::sqrt(heads.size)),
                             .window = window,
                             .chunk = chunk,
                             .cap = static_cast<float>(cap),
                             .sinks = sinks ? pass.weights().values(scope.name("sinks")) : std::span<const float>(),
                             .slopes = slopes};
  const Matrix mixed = scratch.matrix(in.rows, query_width);
  attend_batch(scope.prefix, batch, {queries, keys, values}, cache_shape(heads), shape, mixed);
  pass.project(output_site(*this, scope), mixed, {out});
}

}  // namespace tare
