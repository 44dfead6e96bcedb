#include "eval/weight_cache.h"

#include "eval/metrics.h"

namespace tare {
namespace {

int64_t memory_of(const Inventory& parts, const WeightSource& source, DType compute) {
  constexpr int64_t kFloat = sizeof(float);
  int64_t bytes = 0;
  for (const Parameter& parameter : parts.parameters) {
    if (parameter.shape.size() == 1) bytes += kFloat * parameter.shape[0];
  }
  for (const Site& site : parts.sites) {
    const bool as_floats = site.role == Role::kRouter || site.role == Role::kAbsorbed;
    for (const MatrixSpec& linear : site.linears) {
      bytes += as_floats ? kFloat * linear.rows * linear.cols : Linear::compact_memory(source, linear, compute);
    }
  }
  return bytes;
}

}  // namespace

int64_t WeightCache::memory_for_all(const Model& model, const WeightSource& source, DType compute) {
  Inventory parts = model.inventory();
  std::erase_if(parts.sites, [](const Site& site) { return site.role == Role::kHead; });
  const MatrixSpec head = model.head();
  return (memory_of(parts, source, compute) +
          Linear::compact_memory(source, head, head_compute(source, head, compute))) *
         17 / 16;
}

bool WeightCache::keeps(const std::string& part, const std::function<int64_t()>& bytes) {
  if (const auto known = kept_.find(part); known != kept_.end()) return known->second;
  const int64_t needed = bytes() * 33 / 32;  // The arena leaves gaps.
  const bool fits = needed <= room_;
  if (fits) room_ -= needed;
  keeps_all_ &= fits;
  return kept_[part] = fits;
}

void WeightCache::use(const std::string& part, const std::function<void(Inventory&)>& declare,
                      const std::function<void(Pass&)>& work) {
  weights_.keep_loads(keeps(part, [&] {
    Inventory parts;
    declare(parts);
    return memory_of(parts, weights_.source(), weights_.compute());
  }));
  work(pass_);
  weights_.release();
}

void WeightCache::multiply_head(const MatrixSpec& head, ConstMatrix states, Matrix logits) {
  const DType compute = head_compute(weights_.source(), head, weights_.compute());
  weights_.keep_loads(
      keeps(head.weight_name(), [&] { return Linear::compact_memory(weights_.source(), head, compute); }));
  FloatRows prepared;
  for (const Range band : head.bands()) {
    const Linear& linear = weights_.linear(head, band, compute);
    if (band.first == 0) prepared = linear.prepare(states, rounded_, converted_);
    linear.multiply(prepared, {}, logits.with_cols(band));
    weights_.release();
  }
  pass_.require_finite(logits, head.module);
}

}  // namespace tare
