#include "layouts/cache_scales.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tare {
namespace {

void add_stored_caches(Checkpoint& checkpoint) {
  std::set<std::string> known;
  for (const CacheSpec& cache : checkpoint.inventory.caches) {
    known.insert(checkpoint.layout().cache_scales(cache, DType::kF32)[0].name);
  }
  for (const auto& [name, scale] : checkpoint.weights->packed().cache_scales) {
    if (leaf_of(name) != "k_scale" || known.contains(name)) continue;
    const std::string module = parent_of(name);
    const std::string attention = leaf_of(module) == "k_proj" ? parent_of(module) : module;
    if (std::ranges::none_of(checkpoint.inventory.caches,
                             [&](const CacheSpec& cache) { return is_under(cache.keys, attention); })) {
      checkpoint.inventory.caches.push_back({attention + ".k_proj", attention + ".v_proj"});
    }
  }
}

class CacheScaleReader {
 public:
  CacheScaleReader(Checkpoint& checkpoint, const Complain& complain)
      : checkpoint_(checkpoint), declaration_(checkpoint.declarations[0]), complain_(complain) {}

  CacheRounding read(const CacheSpec& cache) {
    const PackedSet& packed = checkpoint_.weights->packed();
    CacheRounding rounding{{declaration_.cache->format}, {declaration_.cache->format}};
    const StoredPart* keys = packed.key_scale(cache);
    const StoredPart* values = packed.value_scale(cache);
    if (keys == nullptr && values == nullptr) return rounding;
    if (keys == nullptr || values == nullptr) {
      const auto expected = checkpoint_.layout().cache_scales(cache, checkpoint_.float_type);
      complain_({.file = (keys != nullptr ? keys : values)->tensor.file,
                 .place = expected.at(keys == nullptr ? 0 : 1).name,
                 .cause = "this scale is missing",
                 .remedy = kExportAgain});
    }
    if (keys != nullptr) rounding.keys = read_one(*keys, cache, &HeadCounts::keys);
    if (values != nullptr) rounding.values = read_one(*values, cache, &HeadCounts::keys);
    const StoredPart* queries = declaration_.rounds_queries ? packed.cache_scale(cache.keys, "q_scale") : nullptr;
    if (queries != nullptr) rounding.queries = read_one(*queries, cache, &HeadCounts::queries);
    if (!cache.has_scales && (queries != nullptr || declaration_.cache_per_head)) {
      declaration_.cannot_run(parent_of(cache.keys), "tare rounds a latent or shared cache only as a whole");
    }
    return rounding;
  }

 private:
  bool counts_heads(int64_t count, const CacheSpec& cache, int64_t HeadCounts::* kind) const {
    if (!declaration_.cache_per_head || count == 0) return false;
    const std::vector<HeadCounts>& known = checkpoint_.inventory.head_counts;
    return cache.head_size == 0 || std::ranges::find(known, count, kind) != known.end();
  }

  RuntimeRounding read_one(const StoredPart& scale, const CacheSpec& cache, int64_t HeadCounts::* kind) const {
    RuntimeRounding rounding{declaration_.cache->format};
    const int64_t count = element_count(scale.tensor.shape);
    if (!is_plain_float(scale.tensor.dtype) || (count != 1 && !counts_heads(count, cache, kind))) {
      complain_(scale.problem(fmt::format("it is {} {}, but engines expect one float{}", dtype_name(scale.tensor.dtype),
                                          format_shape(scale.tensor.shape),
                                          declaration_.cache_per_head ? " for each head" : "")));
      return rounding;
    }
    if (!checkpoint_.weights->has_data()) return rounding;
    if (count == 1) {
      rounding.scale = static_cast<float>(read_scalar(scale, complain_));
      return rounding;
    }
    rounding.head_scales = scale.values();
    for (const float value : rounding.head_scales) {
      if (std::isfinite(value) && value > 0) continue;
      complain_(scale.problem(fmt::format("it holds {}, but a scale must be finite and positive", value)));
      break;
    }
    return rounding;
  }

  const Checkpoint& checkpoint_;
  Declaration& declaration_;
  const Complain& complain_;
};

}  // namespace

void read_cache_scales(Checkpoint& checkpoint, const Complain& complain) {
  add_stored_caches(checkpoint);
  CacheScaleReader reader(checkpoint, complain);
  for (const CacheSpec& cache : checkpoint.inventory.caches) {
    checkpoint.weights->set_cache_rounding(cache, reader.read(cache));
  }
}

}  // namespace tare
