// Makes tare's forward pass round what an engine would on a GPU, where that is not what the checkpoint describes.
#include <algorithm>
#include <set>

#include "engines/engine.h"

namespace tare {
namespace {

using Changes = std::set<std::string>;

const Use& use_of(const Site& site, const PackedLinear& linear, const Usage& usage) {
  const auto use = std::ranges::find_if(usage.uses, [&](const Use& kind) {
    return kind.role == site.role && kind.name == leaf_of(site.linears[0].module) && kind.cols == linear.matrix.cols &&
           kind.rows[0] == site.linears[0].expert_rows() && kind.scheme == linear.scheme;
  });
  expect(use != usage.uses.end());
  return *use;
}

float largest_scale(const Site& site, const StoredWeights& weights) {
  double largest = 0;
  for (const MatrixSpec& matrix : site.linears) {
    if (const PackedLinear* linear = weights.packed_linear(matrix)) largest = std::max(largest, linear->tensor_scale);
  }
  return static_cast<float>(largest);
}

Execution execution_of(const PackedLinear& linear, const Product& product, float group_scale, Changes& changes) {
  Execution how{linear.scheme};
  Format& weights = how.scheme.weights;
  std::optional<Format>& inputs = how.scheme.inputs;
  if (inputs.has_value() != product.inputs.has_value() || (inputs && !same_grid(*inputs, *product.inputs))) {
    changes.insert(product.inputs ? "inputs are rounded to " + describe(*product.inputs) : "inputs stay floats");
  }
  inputs = product.inputs;
  if (product.power_of_two && weights.block_rows > 1) {
    weights.scale = DType::kF32;
    weights.power_of_two = true;
    if (inputs) inputs->power_of_two = true;
    how.weights = {weights};
    changes.insert("FP8 tiles are rounded again, to scales that are powers of two");
  }
  if (product.unifies_scales && weights.block == 0 && static_cast<float>(linear.tensor_scale) != group_scale) {
    how.weights = {weights, group_scale};
    changes.insert("fused layers are rounded again, at their largest scale");
  }
  return how;
}

void run_cache_as(const CacheRun& run, Checkpoint& checkpoint, Changes& changes) {
  for (const CacheSpec& cache : checkpoint.inventory.caches) {
    std::optional<CacheRounding> rounding = checkpoint.weights->cache_rounding(cache);
    if (!rounding) continue;
    if (!run.reads_scales && (rounding->keys.scale != 1 || rounding->values.scale != 1)) {
      rounding->keys.scale = rounding->values.scale = 1;
      changes.insert("the cache's scales are 1");
    }
    // A latent cache has no heads, and its queries are not emulated.
    if (run.queries != CacheRun::Queries::kFloats && cache.head_size > 0) {
      rounding->queries = {kFp8, run.queries == CacheRun::Queries::kAtKeyScale ? rounding->keys.scale : 1};
      changes.insert("queries are rounded to FP8");
    }
    checkpoint.weights->set_cache_rounding(cache, *rounding);
  }
}

}  // namespace

std::vector<std::string> run_as(const Engine& engine, const Gpu& gpu, const CacheScheme* cache,
                                Checkpoint& checkpoint) {
  Usage usage = usage_of(checkpoint);
  usage.cache = cache;
  StoredWeights& weights = *checkpoint.weights;
  Changes changes;
  for (const Site& site : checkpoint.inventory.sites) {
    for (const MatrixSpec& matrix : site.linears) {
      const PackedLinear* linear = weights.packed_linear(matrix);
      if (linear == nullptr) continue;
      const Product product = engine.product(use_of(site, *linear, usage), usage, gpu);
      weights.set_execution(matrix, execution_of(*linear, product, largest_scale(site, weights), changes));
    }
  }
  if (cache != nullptr) run_cache_as(engine.cache_run(usage, gpu), checkpoint, changes);
  return {changes.begin(), changes.end()};
}

}  // namespace tare
